//! Self-signed certificates for TLS Secrets.

use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair},
};

use super::pkcs10::{COMMON_NAME, EC_PUBLIC_KEY, ECDSA_WITH_SHA256, P256, bits, der, oid, pem, sequence, subject_part};

const INTEGER: u8 = 0x02;
const UTC_TIME: u8 = 0x17;

/// Both in PEM.
#[derive(Clone)]
pub struct KeyedCertificate {
    pub certificate: String,
    pub key: String,
}

/// Of version 1, as `openssl x509 -req` makes them, with a new P-256 key.
pub fn self_signed() -> KeyedCertificate {
    let (algorithm, random) = (&ECDSA_P256_SHA256_ASN1_SIGNING, SystemRandom::new());
    let pkcs8 = EcdsaKeyPair::generate_pkcs8(algorithm, &random).expect("the system has randomness");
    let key = EcdsaKeyPair::from_pkcs8(algorithm, pkcs8.as_ref(), &random).expect("the key is new");
    let name = sequence(&[subject_part(COMMON_NAME, "www.example.test")]);
    let signing = sequence(&[oid(ECDSA_WITH_SHA256)]);
    let validity = sequence(&[der(UTC_TIME, b"260101000000Z"), der(UTC_TIME, b"460101000000Z")]);
    let public_key = sequence(&[sequence(&[oid(EC_PUBLIC_KEY), oid(P256)]), bits(key.public_key().as_ref())]);
    let signed = sequence(&[der(INTEGER, &[1]), signing.clone(), name.clone(), validity, name, public_key]);
    let signature = key.sign(&random, &signed).expect("the system has randomness");
    KeyedCertificate {
        certificate: pem(&sequence(&[signed, signing, bits(signature.as_ref())])).replace(" REQUEST", ""),
        key: pem(pkcs8.as_ref()).replace("CERTIFICATE REQUEST", "PRIVATE KEY"),
    }
}
