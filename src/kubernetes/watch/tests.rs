//! Faults that a real API server cannot be made to show, under a paused clock.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use futures::{FutureExt, stream};
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use k8s_openapi::api::core::v1::Node;
use kube::client::Body;
use serde_json::{Value, json};

use super::*;

/// How the server treats a watch.
#[derive(Clone, Copy, Debug)]
enum Answer {
    /// A bookmark for version 8, and the end on time.
    Quiet,
    Http(u16),
    ErrorInStream(u16),
    Garbage,
    EndsAtOnce,
    /// A change, and then the end: what a watcher gets that has fallen behind.
    CutShort,
    SilentAfterHeaders,
    Silent,
}

fn status(code: u16) -> Value {
    json!({ "kind": "Status", "status": "Failure", "code": code })
}

async fn reply(
    answer: Option<Answer>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>, Infallible> {
    let bookmark = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "resourceVersion": "8" } });
    let (code, line, seconds) = match answer {
        None => (200, Some(json!({ "metadata": { "resourceVersion": "7" }, "items": [] })), 0),
        Some(Answer::Quiet) => (200, Some(json!({ "type": "BOOKMARK", "object": bookmark })), WATCH_SECONDS),
        Some(Answer::Http(code)) => (code, Some(status(code)), 0),
        Some(Answer::ErrorInStream(code)) => (200, Some(json!({ "type": "ERROR", "object": status(code) })), 0),
        Some(Answer::Garbage) => (200, Some(json!("?")), 0),
        Some(Answer::EndsAtOnce) => (200, None, 0),
        Some(Answer::CutShort) => (200, Some(json!({ "type": "MODIFIED", "object": bookmark })), 0),
        Some(Answer::SilentAfterHeaders) => (200, None, 1_000_000),
        Some(Answer::Silent) => std::future::pending().await,
    };
    let end = sleep(Duration::from_secs(seconds.into())).map(|()| String::new());
    let chunks = stream::iter(line.map(|line| format!("{line}\n"))).chain(stream::once(end));
    let body = StreamBody::new(chunks.map(|chunk| Ok(Frame::data(Bytes::from(chunk)))));
    Ok(Response::builder().status(code).body(body).unwrap())
}

/// Follows Nodes for `seconds`. Returns the requests, each "list" or the version watched from, and the outage.
async fn observe(answers: impl Iterator<Item = Answer> + Send + 'static, seconds: u64) -> (Vec<String>, Duration) {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let log = requests.clone();
    let mut answers = answers.chain(std::iter::repeat(Answer::Quiet));
    let service = tower::service_fn(move |request: Request<Body>| {
        let query = request.uri().query().unwrap_or_default();
        let version = query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion="));
        log.lock().unwrap().push(version.unwrap_or("list").to_string());
        reply(version.and_then(|_| answers.next()))
    });
    let outage = Outage::default();
    let watch = Watch { outage: outage.clone(), ..Watch::default() };
    let events = watch.follow(Api::<Node>::all(Client::new(service, "default")));
    timeout(Duration::from_secs(seconds) + Duration::from_millis(1), events.count())
        .await
        .expect_err("the stream ended");
    let requests = requests.lock().unwrap().clone();
    (requests, outage.duration())
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_on_time_resumes_from_its_bookmark() {
    let (requests, outage) = observe(std::iter::empty(), 35).await;
    assert_eq!(requests, ["list", "7", "8", "8", "8"]);
    assert_eq!(outage, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_cut_short_after_a_change_resumes_without_a_pause() {
    let (requests, _) = observe([Answer::CutShort, Answer::EndsAtOnce].into_iter(), 0).await;
    assert_eq!(requests, ["list", "7", "8"]);
}

#[tokio::test(start_paused = true)]
async fn an_api_error_leads_to_a_new_list() {
    use Answer::{ErrorInStream, Garbage, Http};
    for fault in [Http(410), Http(403), Http(500), Http(504), ErrorInStream(410), ErrorInStream(500), Garbage] {
        let (requests, outage) = observe([fault].into_iter(), 5).await;
        assert_eq!(requests, ["list", "7", "list", "7"], "{fault:?}");
        assert_eq!(outage, Duration::ZERO, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_or_throttled_watch_resumes_within_20_seconds_without_a_list() {
    for fault in [Answer::Silent, Answer::SilentAfterHeaders, Answer::EndsAtOnce, Answer::Http(429)] {
        let (requests, outage) = observe([fault].into_iter(), 19).await;
        assert_eq!(requests[..3], ["list", "7", "7"], "{fault:?}");
        assert_eq!(outage, Duration::ZERO, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lasting_fault_is_one_outage_and_few_lists() {
    use Answer::{EndsAtOnce, ErrorInStream, Http, Silent, SilentAfterHeaders};
    for fault in [Http(403), ErrorInStream(500), EndsAtOnce, Silent, SilentAfterHeaders] {
        let (requests, outage) = observe(std::iter::repeat(fault), 100).await;
        assert!(outage >= Duration::from_secs(99), "{fault:?}: {outage:?}");
        assert!(requests.iter().filter(|request| *request == "list").count() <= 11, "{fault:?}: {requests:?}");
    }
}
