//! Builds certificate signing requests byte by byte, so that a test can also make those that no tool would.

use std::net::IpAddr;

use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair},
};

pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;

pub const COMMON_NAME: &[u8] = &[0x55, 4, 3];
pub const ORGANIZATION: &[u8] = &[0x55, 4, 10];
pub const ALTERNATIVE_NAMES: &[u8] = &[0x55, 29, 17];
pub const BASIC_CONSTRAINTS: &[u8] = &[0x55, 29, 19];
const EXTENSION_REQUEST: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 14];
pub const EC_PUBLIC_KEY: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 2, 1];
pub const P256: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7];
pub const ECDSA_WITH_SHA256: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2];

/// The parts of a request, each in DER.
#[derive(Clone)]
pub struct Pkcs10 {
    pub subject: Vec<Vec<u8>>,
    /// Each list becomes an attribute. Kubelet sends one.
    pub extension_lists: Vec<Vec<Vec<u8>>>,
}

impl Pkcs10 {
    /// As the kubelet of `node` asks for these DNS names and IP addresses.
    pub fn kubelet(node: &str, names: &[&str]) -> Self {
        let subject =
            vec![subject_part(ORGANIZATION, "system:nodes"), subject_part(COMMON_NAME, &format!("system:node:{node}"))];
        Self { subject, extension_lists: vec![vec![alternative_names(names)]] }
    }

    pub fn with(mut self, extension: Vec<u8>) -> Self {
        self.extension_lists[0].push(extension);
        self
    }

    /// Signed with a new P-256 key.
    pub fn der(&self) -> Vec<u8> {
        let (algorithm, random) = (&ECDSA_P256_SHA256_ASN1_SIGNING, SystemRandom::new());
        let key = EcdsaKeyPair::generate_pkcs8(algorithm, &random).expect("the system has randomness");
        let key = EcdsaKeyPair::from_pkcs8(algorithm, key.as_ref(), &random).expect("the key is new");
        let public_key = sequence(&[sequence(&[oid(EC_PUBLIC_KEY), oid(P256)]), bits(key.public_key().as_ref())]);
        let attribute = |list: &Vec<Vec<u8>>| sequence(&[oid(EXTENSION_REQUEST), der(SET, &sequence(list))]);
        let attributes: Vec<u8> = self.extension_lists.iter().flat_map(attribute).collect();
        let version = der(0x02, &[0]);
        let signed = sequence(&[version, sequence(&self.subject), public_key, der(0xa0, &attributes)]);
        let signature = key.sign(&random, &signed).expect("the system has randomness");
        sequence(&[signed, sequence(&[oid(ECDSA_WITH_SHA256)]), bits(signature.as_ref())])
    }

    pub fn pem(&self) -> String {
        pem(&self.der())
    }
}

pub fn pem(der: &[u8]) -> String {
    let base64 = serde_json::json!(k8s_openapi::ByteString(der.to_vec()));
    let lines = base64.as_str().expect("bytes become a string").as_bytes().chunks(64);
    let body = lines.map(String::from_utf8_lossy).collect::<Vec<_>>().join("\n");
    format!("-----BEGIN CERTIFICATE REQUEST-----\n{body}\n-----END CERTIFICATE REQUEST-----\n")
}

pub fn subject_part(kind: &[u8], text: &str) -> Vec<u8> {
    der(SET, &sequence(&[oid(kind), der(0x0c, text.as_bytes())]))
}

pub fn extension(kind: &[u8], value: &[u8]) -> Vec<u8> {
    sequence(&[oid(kind), der(0x04, value)])
}

/// What does not parse as an IP address is a DNS name.
pub fn alternative_names(names: &[&str]) -> Vec<u8> {
    let encode = |name: &&str| match name.parse() {
        Ok(IpAddr::V4(ip)) => der(0x87, &ip.octets()),
        Ok(IpAddr::V6(ip)) => der(0x87, &ip.octets()),
        Err(_) => der(0x82, name.as_bytes()),
    };
    extension(ALTERNATIVE_NAMES, &sequence(&names.iter().map(encode).collect::<Vec<_>>()))
}

pub fn sequence(parts: &[Vec<u8>]) -> Vec<u8> {
    der(SEQUENCE, &parts.concat())
}

pub fn oid(bytes: &[u8]) -> Vec<u8> {
    der(0x06, bytes)
}

pub fn bits(bytes: &[u8]) -> Vec<u8> {
    der(0x03, &[&[0], bytes].concat())
}

pub fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let header = match u16::try_from(contents.len()).expect("under 64 KiB").to_be_bytes() {
        [0, low @ ..0x80] => vec![tag, low],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&header, contents].concat()
}
