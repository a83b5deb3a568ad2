//! The roots that both APIs are checked against when `SSL_CERT_DIR` is set.

use rustls_native_certs::load_certs_from_paths;

/// Each in DER. Go adds `SSL_CERT_DIR` to the system's bundle, where rustls would load that directory alone, and
/// Cluster API points it at one that may be empty. As in Go, whatever is no certificate is passed over.
pub fn of_system_and(directories: &str) -> Vec<Vec<u8>> {
    let mut found = load_certs_from_paths(openssl_probe::probe().cert_file.as_deref(), None).certs;
    for directory in std::env::split_paths(directories) {
        found.extend(load_certs_from_paths(None, Some(&directory)).certs);
    }
    found.retain(|der| rustls::RootCertStore::empty().add(der.clone()).is_ok());
    found.iter().map(|der| der.to_vec()).collect()
}
