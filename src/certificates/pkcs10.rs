//! Reads the PEM text of a certificate signing request.
//!
//! The signer reads the same text with Go's parser. Wherever two parsers could see different names, such as in a second
//! PEM block or a repeated extension, the request is refused.

use std::net::IpAddr;

use x509_parser::{
    asn1_rs::{Any, FromDer, SetOf},
    pem::parse_x509_pem,
    prelude::{GeneralName, ParsedCriAttribute, ParsedExtension, X509CertificationRequest, X509Extension, X509Name},
};

use super::model::{Contents, Flaw, MAX_REQUEST_BYTES};

const BEGIN: &str = "-----BEGIN CERTIFICATE REQUEST-----";
const END: &str = "-----END CERTIFICATE REQUEST-----";
/// The bits of digitalSignature and keyEncipherment.
const SERVING_KEY_USAGES: u16 = 0b101;

pub fn read(pem: &[u8]) -> Result<Contents, Flaw> {
    if pem.len() > MAX_REQUEST_BYTES {
        return Err(Flaw::TooLarge);
    }
    let der = only_block(pem).ok_or(Flaw::Malformed)?;
    let Ok(([], request)) = X509CertificationRequest::from_der(&der) else { return Err(Flaw::Malformed) };
    request.verify_signature().map_err(|_| Flaw::Signature)?;

    let mut contents = subject(&request.certification_request_info.subject).ok_or(Flaw::Subject)?;
    let extensions = extensions(&request)?;
    for (index, extension) in extensions.iter().enumerate() {
        if extensions[..index].iter().any(|earlier| earlier.oid == extension.oid) {
            return Err(Flaw::Ambiguous);
        }
        add_extension(&mut contents, extension.parsed_extension())?;
    }
    Ok(contents)
}

/// Go passes over a block that it finds damaged and takes the next, so there must be no next.
fn only_block(pem: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(pem).ok()?.trim_ascii();
    let body = text.strip_prefix(BEGIN)?.strip_suffix(END)?;
    if body.contains('-') {
        return None;
    }
    Some(parse_x509_pem(text.as_bytes()).ok()?.1.contents)
}

fn subject(name: &X509Name<'_>) -> Option<Contents> {
    // x509-parser stops in silence at a part that it cannot read, where Go goes on. A second, strict reading then fails,
    // or finds more parts.
    let (_, parts) = Vec::<SetOf<Any<'_>>>::from_der(name.as_raw()).ok()?;
    if parts.iter().map(|part| part.len()).sum::<usize>() != 2 {
        return None;
    }
    Some(Contents {
        common_name: name.iter_common_name().next()?.as_str().ok()?.into(),
        organization: name.iter_organization().next()?.as_str().ok()?.into(),
        ..Contents::default()
    })
}

/// `requested_extensions` would show only the first list, and Go joins them all.
fn extensions<'a>(request: &'a X509CertificationRequest<'_>) -> Result<&'a [X509Extension<'a>], Flaw> {
    match request.certification_request_info.attributes() {
        [] => Ok(&[]),
        [only] => match only.parsed_attribute() {
            ParsedCriAttribute::ExtensionRequest(list) => Ok(&list.extensions),
            _ => Err(Flaw::Ambiguous),
        },
        _ => Err(Flaw::Ambiguous),
    }
}

/// Kubernetes' own signer copies only the names, but another may copy every extension.
fn add_extension(contents: &mut Contents, extension: &ParsedExtension<'_>) -> Result<(), Flaw> {
    match extension {
        ParsedExtension::SubjectAlternativeName(names) => {
            names.general_names.iter().try_for_each(|name| add_name(contents, name))
        }
        ParsedExtension::BasicConstraints(constraints) if constraints.ca => Err(Flaw::Authority),
        ParsedExtension::KeyUsage(usage) if usage.flags & !SERVING_KEY_USAGES != 0 => {
            Err(Flaw::Unwanted("a key usage other than digital signature and key encipherment"))
        }
        ParsedExtension::ExtendedKeyUsage(usage) => {
            let others = [
                usage.any,
                usage.client_auth,
                usage.code_signing,
                usage.email_protection,
                usage.time_stamping,
                usage.ocsp_signing,
                !usage.other.is_empty(),
            ];
            if others.contains(&true) { Err(Flaw::Unwanted("a purpose other than server auth")) } else { Ok(()) }
        }
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::SubjectKeyIdentifier(_) => Ok(()),
        ParsedExtension::ParseError { .. } => Err(Flaw::Malformed),
        _ => Err(Flaw::Unwanted("an extension that a serving certificate does not need")),
    }
}

fn add_name(contents: &mut Contents, name: &GeneralName<'_>) -> Result<(), Flaw> {
    match *name {
        GeneralName::DNSName(name) => contents.dns_names.push(name.into()),
        GeneralName::IPAddress(octets) => {
            let ip = <[u8; 4]>::try_from(octets).map(IpAddr::from).or(<[u8; 16]>::try_from(octets).map(IpAddr::from));
            // Go signs ::ffff:10.0.0.1 as 10.0.0.1.
            contents.ips.push(ip.map_err(|_| Flaw::Malformed)?.to_canonical());
        }
        GeneralName::RFC822Name(_) => return Err(Flaw::Unwanted("an e-mail address")),
        GeneralName::URI(_) => return Err(Flaw::Unwanted("a URI")),
        _ => return Err(Flaw::Unwanted("a name that is neither a DNS name nor an IP address")),
    }
    Ok(())
}

#[cfg(test)]
mod tests;
