#[path = "../../../tests/support/pkcs10.rs"]
mod build;

use build::{
    ALTERNATIVE_NAMES, BASIC_CONSTRAINTS, COMMON_NAME, ORGANIZATION, Pkcs10, SET, alternative_names, der, extension,
    oid, pem, sequence, subject_part,
};

use super::read;
use crate::certificates::model::{Contents, Flaw};

const KEY_USAGE: &[u8] = &[0x55, 29, 15];
const EXTENDED_KEY_USAGE: &[u8] = &[0x55, 29, 37];
const CLIENT_AUTH: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 2];

fn honest() -> Pkcs10 {
    Pkcs10::kubelet("w1", &["w1", "10.9.0.1"])
}

fn honest_contents() -> Contents {
    Contents {
        common_name: "system:node:w1".into(),
        organization: "system:nodes".into(),
        dns_names: vec!["w1".into()],
        ips: vec!["10.9.0.1".parse().unwrap()],
    }
}

#[test]
fn an_honest_request_is_read_whatever_made_it() {
    for text in [
        honest().pem(),
        honest().pem().replace('\n', "\r\n"),
        format!("\n{}", honest().pem().trim_end()),
        Pkcs10::kubelet("w1", &["w1", "::ffff:10.9.0.1"]).pem(),
        // With CA:FALSE, and the key usages and purpose of a server.
        include_str!("openssl-rsa.csr").into(),
    ] {
        assert_eq!(read(text.as_bytes()), Ok(honest_contents()), "{text}");
    }
}

#[test]
fn text_that_is_not_one_whole_request_is_refused() {
    let other = Pkcs10::kubelet("w1", &["kubernetes.default"]).pem();
    let with_damaged_end = honest().pem().replace("END CERTIFICATE", "END OTHER");
    for text in [
        String::new(),
        honest().pem() + &other,
        with_damaged_end + &other,
        format!("a comment\n{}", honest().pem()),
        honest().pem().replace("CERTIFICATE REQUEST", "CERTIFICATE"),
        pem(&[honest().der(), vec![0]].concat()),
        pem(&honest().der()[..100]),
    ] {
        assert_eq!(read(text.as_bytes()), Err(Flaw::Malformed), "{text}");
    }
    assert_eq!(read(Pkcs10::kubelet("w1", &vec!["10.9.0.1"; 3000]).pem().as_bytes()), Err(Flaw::TooLarge));
}

#[test]
fn no_change_of_one_byte_gives_other_contents() {
    let signed = honest().der();
    for index in 0..signed.len() {
        for flip in [0x01, 0x20, 0x80] {
            let mut changed = signed.clone();
            changed[index] ^= flip;
            assert!(read(pem(&changed).as_bytes()).ok().is_none_or(|contents| contents == honest_contents()));
        }
    }
    let mut forged = signed;
    *forged.last_mut().unwrap() ^= 1;
    assert_eq!(read(pem(&forged).as_bytes()), Err(Flaw::Signature));
}

#[test]
fn the_subject_is_one_common_name_and_one_organization() {
    let [organization, name] = <[_; 2]>::try_from(honest().subject).unwrap();
    let second_name = subject_part(COMMON_NAME, "system:node:w2");
    let unit = subject_part(&[0x55, 4, 11], "ops");
    for subject in [
        vec![],
        vec![name.clone()],
        vec![name.clone(), second_name.clone()],
        vec![organization.clone(), name.clone(), second_name.clone()],
        vec![organization.clone(), name.clone(), subject_part(ORGANIZATION, "system:masters")],
        vec![organization.clone(), name.clone(), unit],
        // The empty part hides what follows from x509-parser.
        vec![organization, name, der(SET, &[]), second_name],
    ] {
        assert_eq!(read(Pkcs10 { subject, ..honest() }.pem().as_bytes()), Err(Flaw::Subject));
    }
}

#[test]
fn hidden_and_unwanted_extensions_are_refused() {
    let lists = |extension_lists| Pkcs10 { extension_lists, ..honest() };
    let named = |tag, bytes: &[u8]| lists(vec![vec![extension(ALTERNATIVE_NAMES, &sequence(&[der(tag, bytes)]))]]);
    let foreign = || alternative_names(&["kubernetes.default"]);
    for (request, expected) in [
        (honest().with(foreign()), "repeats an extension"),
        (lists(vec![vec![alternative_names(&["w1"])], vec![foreign()]]), "other than one list"),
        (lists(vec![vec![], vec![foreign()]]), "other than one list"),
        (honest().with(extension(BASIC_CONSTRAINTS, &sequence(&[der(0x01, &[0xff])]))), "the CA bit"),
        (honest().with(extension(BASIC_CONSTRAINTS, &[0xff])), "well-formed"),
        (honest().with(extension(KEY_USAGE, &der(0x03, &[2, 0b1000_0100]))), "a key usage other than"),
        (honest().with(extension(EXTENDED_KEY_USAGE, &sequence(&[oid(CLIENT_AUTH)]))), "a purpose other than"),
        (honest().with(extension(&[0x2a, 3, 4], &[])), "an extension that"),
        (named(0x81, b"root@example.com"), "an e-mail address"),
        (named(0x86, b"spiffe://cluster/admin"), "a URI"),
        (named(0x88, &[0x2a, 3]), "neither a DNS name nor an IP address"),
        (named(0x82, &[0xff]), "neither a DNS name nor an IP address"),
        (named(0x87, &[10, 0, 0, 0, 255, 0, 0, 0]), "well-formed"),
        (named(0x0c, b"w1"), "well-formed"),
    ] {
        let flaw = read(request.pem().as_bytes()).unwrap_err().to_string();
        assert!(flaw.contains(expected), "{flaw:?} lacks {expected:?}");
    }
}
