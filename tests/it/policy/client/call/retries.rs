//! What a call does after a failure, and how long it may take.

use http::Version;

use super::*;

#[tokio::test(start_paused = true)]
async fn after_five_failures_in_a_row_http_1_connections_are_closed_until_a_success() {
    for (version, expected) in [(Version::HTTP_11, &[5, 6][..]), (Version::HTTP_2, &[])] {
        let client =
            Scripted::new("retry.max_attempts = 1", |arrival| reply(if arrival.number < 6 { 500 } else { 200 }));
        for _ in 0..8 {
            let mut request = get("http://a");
            *request.version_mut() = version;
            client.send(request).await.unwrap();
        }
        let closing = client.arrivals.all().into_iter().filter(|arrival| arrival.closes);
        assert_eq!(Vec::from_iter(closing.map(|arrival| arrival.number)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_on_the_first_attempt_of_a_delete_is_an_answer_and_no_failure() {
    let client = Scripted::new("", |_| reply(404));
    assert_eq!(client.send(request(Method::DELETE, "http://a/orders/1", "")).await.unwrap(), 404);
    assert_eq!(client.events.count(|kind| !matches!(kind, EventKind::Finished { .. })), 0);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_still_running_is_asked_about_after_the_wait_that_the_peer_names() {
    let replies = [Reply::RESET, reply(409).asking_to_wait(2), reply(200)];
    let client = Scripted::new("", move |arrival| replies[arrival.number]);
    assert_eq!(client.send(keyed_post("http://a")).await.unwrap(), 200);
    assert!((2100..3100).contains(&client.times()[2]), "{}", client.timeline());
}

#[tokio::test(start_paused = true)]
async fn a_deadline_header_on_the_request_only_shortens_the_limit_and_a_grpc_timeout_replaces_it() {
    for (name, value, ends_at) in
        [("x-time-left", "5000", 5000), ("x-time-left", "66000", 30_000), ("grpc-timeout", "66S", 66_000)]
    {
        let client = Scripted::new("timeout.deadline_header = 'x-time-left'", |_| Reply::HANG);
        let error = client.send(with_header(get("http://a"), name, value)).await.unwrap_err();
        assert_eq!((error.kind(), client.now()), (ErrorKind::Timeout, ends_at));
    }
}
