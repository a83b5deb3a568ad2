//! Warns that a kubelet's serving certificate has to follow its Node's addresses.

use crate::commands::dry_run::DryRun;

/// Whether kubelets use `serverTLSBootstrap` cannot be seen from their Nodes, so the warning is conditional.
pub fn new_names(run: &DryRun) -> Option<String> {
    if run.rules.controllers.certificates {
        return None;
    }
    let mut gains = run.results().filter(|(node, _)| !node.is_new()).filter_map(|(node, assessment)| {
        let added = assessment.change.addresses.as_ref()?.iter().find(|address| node.position(address.ip).is_none())?;
        Some((&node.name, added.ip))
    });
    let (name, ip) = gains.next()?;
    Some(format!(
        "{} Node(s) would gain an address, such as {ip} on {name}. With serverTLSBootstrap, their kubelets then ask for \
         serving certificates with the new names. Check that your approver accepts them, or add serving-csr-approver to \
         --controllers.",
        1 + gains.count()
    ))
}
