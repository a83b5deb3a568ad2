//! Timing, under a paused clock. The integration tests show that a real API server accepts these Events.

use std::{collections::BTreeMap, convert::Infallible};

use http::{Request, Response};
use kube::client::Body;
use serde_json::{Value, json};

use super::*;

const TIME_TO_LIVE: Duration = Duration::from_mins(60);

#[derive(Default)]
struct Server {
    created: BTreeMap<String, Instant>,
    paths: Vec<String>,
    /// Requests whose path starts so get this status.
    refusal: Option<(&'static str, u16)>,
}

impl Server {
    fn answer(&mut self, path: &str, event: &Value) -> u16 {
        self.paths.push(path.into());
        if let Some((_, status)) = self.refusal.filter(|(prefix, _)| path.starts_with(prefix)) {
            return status;
        }
        let name = event["metadata"]["name"].to_string();
        if self.live().any(|live| *live == name) {
            return 409;
        }
        self.created.insert(name, Instant::now());
        201
    }

    fn live(&self) -> impl Iterator<Item = &String> {
        self.created.iter().filter(|(_, created)| created.elapsed() < TIME_TO_LIVE).map(|(name, _)| name)
    }
}

#[derive(Clone, Default)]
struct Cluster(Arc<Mutex<Server>>);

impl Cluster {
    fn server(&self) -> MutexGuard<'_, Server> {
        self.0.lock().unwrap()
    }

    fn events(&self) -> usize {
        self.server().live().count()
    }

    fn recorder(&self) -> Recorder {
        let cluster = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let cluster = cluster.clone();
            async move {
                let (head, body) = request.into_parts();
                let event: Value = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap();
                let code = cluster.server().answer(head.uri.path(), &event);
                let reply = if code == 201 { event } else { json!({ "status": "Failure", "code": code }) };
                Ok::<_, Infallible>(
                    Response::builder().status(code).body(Body::from(reply.to_string().into_bytes())).unwrap(),
                )
            }
        });
        let recorder = Recorder::new(Client::new(service, "default"), "test".into());
        let running = recorder.clone();
        tokio::spawn(async move { running.run().await });
        recorder
    }
}

fn warning(note: &str) -> Notice {
    Notice::warning(Subject::node("w1", "uid"), "Refused", note)
}

async fn minutes(count: u64) {
    tokio::time::sleep(Duration::from_mins(count)).await;
}

#[tokio::test(start_paused = true)]
async fn a_problem_is_sent_when_it_is_new_differs_or_returns() {
    let cluster = Cluster::default();
    let mut problems = Problems::new(cluster.recorder());
    let steps: [(&[&str], usize); 6] =
        [(&["a"], 1), (&["a"], 1), (&["a", "b", "b"], 2), (&["b"], 2), (&[], 2), (&["a"], 3)];
    for (notes, requests) in steps {
        problems.set("w1", notes.iter().copied().map(warning));
        minutes(1).await;
        assert_eq!(cluster.server().paths.len(), requests, "after {notes:?}");
    }
    assert_eq!(cluster.events(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_problem_has_an_event_for_as_long_as_it_stands() {
    let cluster = Cluster::default();
    let recorder = cluster.recorder();
    recorder.record(warning("said once"));
    let mut problems = Problems::new(recorder);
    problems.set("w1", [warning("stands")]);
    for minute in 0..300 {
        minutes(1).await;
        assert!(cluster.events() > 0, "no Event in minute {minute}");
    }
    assert!(cluster.server().paths.len() <= 8);
    problems.clear("w1");
    minutes(62).await;
    assert_eq!(cluster.events(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_repeats_no_event_and_replaces_it_when_it_expires() {
    let cluster = Cluster::default();
    cluster.recorder().record(warning("stands"));
    minutes(55).await;
    let mut problems = Problems::new(cluster.recorder());
    problems.set("w1", [warning("stands")]);
    minutes(1).await;
    assert_eq!(cluster.events(), 1);
    minutes(11).await;
    assert_eq!(cluster.events(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_api_that_the_role_allows_is_found_once() {
    let cluster = Cluster::default();
    cluster.server().refusal = Some(("/apis/events.k8s.io", 403));
    let recorder = cluster.recorder();
    recorder.record(warning("first"));
    minutes(1).await;
    recorder.record(Notice::normal(Subject::service("shop", "web", "uid"), "Ensured", "second"));
    minutes(1).await;
    let expected = [
        "/apis/events.k8s.io/v1/namespaces/default/events",
        "/api/v1/namespaces/default/events",
        "/api/v1/namespaces/shop/events",
    ];
    assert_eq!(cluster.server().paths, expected);
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_loses_nothing_and_a_long_one_no_standing_problem() {
    for (outage, events) in [(Duration::from_secs(20), 2), (Duration::from_mins(20), 1)] {
        let cluster = Cluster::default();
        cluster.server().refusal = Some(("/", 500));
        let recorder = cluster.recorder();
        recorder.record(warning("said once"));
        let mut problems = Problems::new(recorder);
        problems.set("w1", [warning("stands")]);
        tokio::time::sleep(outage).await;
        cluster.server().refusal = None;
        minutes(7).await;
        assert_eq!(cluster.events(), events, "after {outage:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_outbox_drops_notices_but_only_delays_a_standing_problem() {
    let cluster = Cluster::default();
    let recorder = cluster.recorder();
    for _ in 0..OUTBOX_LIMIT + 5 {
        recorder.record(warning("flood"));
    }
    let mut problems = Problems::new(recorder.clone());
    problems.set("w1", [warning("stands")]);
    assert_eq!(recorder.state().outbox.len(), OUTBOX_LIMIT);
    recorder.state().outbox.clear();
    minutes(7).await;
    assert_eq!(cluster.events(), 1);
}
