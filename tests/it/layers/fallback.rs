use seawall::{ErrorKind, Fallback, FallbackConfig, FallbackLayer, TimeoutLayer};
use tower::Layer;

use super::*;
use crate::support::secs;

const SPARE: Reply = Reply { status: 203, wait: None };

async fn status(fallback: Fallback<Do, Reply>, request: Do) -> Option<(u16, bool)> {
    let service = (FallbackLayer::new(fallback, classify as Classifier), TimeoutLayer::new(secs(1))).layer(Peer::new());
    send(&service, request).await.ok().map(|answer| (answer.get_ref().status, answer.is_fallback()))
}

#[tokio::test(start_paused = true)]
async fn it_steps_in_for_failures_that_are_not_permanent() {
    for request in [Do::Fail, Do::Hang, Do::Answer(503)] {
        assert_eq!(status(Fallback::value(SPARE), request).await, Some((203, true)));
    }
    assert_eq!(status(Fallback::value(SPARE), Do::Succeed).await, Some((200, false)));
    assert_eq!(status(Fallback::value(SPARE), Do::Answer(404)).await, Some((404, false)));
}

#[tokio::test(start_paused = true)]
async fn a_condition_picks_by_kind_or_by_verdict() {
    let on_timeout = Fallback::value(SPARE).when(|failed| failed.kind() == Some(ErrorKind::Timeout));
    assert_eq!(status(on_timeout.clone(), Do::Hang).await, Some((203, true)));
    assert_eq!(status(on_timeout, Do::Fail).await, None);
    let on_permanent = Fallback::value(SPARE).when(|failed| failed.verdict().is_permanent());
    assert_eq!(status(on_permanent, Do::Answer(404)).await, Some((203, true)));
}

#[tokio::test(start_paused = true)]
async fn a_function_or_a_service_gets_the_request() {
    let echo = Fallback::from_fn(async |failed| match failed.into_request() {
        Do::Answer(status) => Ok(Reply { status: status - 300, wait: None }),
        _ => Err("nothing cached".into()),
    });
    assert_eq!(status(echo, Do::Answer(502)).await, Some((202, true)));

    let other = Peer::new();
    send(&other, Do::Succeed).await.unwrap();
    assert_eq!(status(Fallback::service(other), Do::FailFirst(1)).await, Some((200, true)));
}

#[tokio::test(start_paused = true)]
async fn if_it_fails_or_is_off_the_caller_gets_the_real_result() {
    let broken = Fallback::from_fn(async |_| Err("nothing cached".into()));
    assert_eq!(status(broken, Do::Answer(503)).await, Some((503, false)));

    let layer = FallbackLayer::for_errors(Fallback::value(SPARE));
    let service = layer.layer(Peer::new());
    assert!(send(&service, Do::Fail).await.unwrap().error().unwrap().downcast_ref::<Down>().is_some());
    layer.handle().set_config(FallbackConfig::default().enabled(false)).unwrap();
    assert!(send(&service, Do::Fail).await.is_err());
}
