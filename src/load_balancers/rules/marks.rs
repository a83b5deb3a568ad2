//! The record on a Service, and what must change with it: the finalizer, the hint for backups and a copied status.

use super::{Plan, Problem, Reason, ownership::Ownership};
use crate::load_balancers::model::{Service, StoredRecord};

/// Kubernetes' limit on the keys and values of one object's annotations.
const MOST_ANNOTATION_BYTES: usize = 256 * 1024;
/// More than the hint's key takes.
const KEY_BYTES: usize = 64;

pub(super) fn set_record(plan: &mut Plan, ownership: &Ownership<'_>) {
    plan.marks.finalizer = true;
    plan.marks.record = ownership.record.clone();
    // With a record of its own the Service is no copy any more, and the copied address would count as its own.
    if ownership.is_copy {
        plan.marks.ingress.clear();
    }
}

pub(super) fn complete(service: &Service, plan: &mut Plan) {
    let marks = &mut plan.marks;
    // The finalizer would bring a void record back to life.
    if marks.finalizer {
        marks.void_record.take_if(|void| void.uid == service.uid);
    }
    // Until the Service has a record, its hint may be all that leads to its NodeBalancer.
    if marks.record.is_empty() {
        return;
    }
    marks.void_record = None;
    marks.hint = StoredRecord::new(&service.uid, marks.record.hint());
    let is_too_large =
        |hint: &mut StoredRecord| service.annotation_bytes + KEY_BYTES + hint.text().len() > MOST_ANNOTATION_BYTES;
    if marks.hint.take_if(is_too_large).is_some() {
        let message = "the annotations are at Kubernetes' size limit and leave no room for ours, so a restored \
                       backup of this Service would not find its NodeBalancer. Shorten them";
        plan.problems.push(Problem::new(Reason::SettingIgnored, message));
    }
}
