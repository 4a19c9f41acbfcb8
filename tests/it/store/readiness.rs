//! The admin routes' readiness check follows the store.

use super::*;
use crate::admin::Admin;

on_both_stores!(
    a_process_is_ready_only_while_its_store_takes_writes,
    a_store_of_dead_letters_is_not_needed_for_readiness
);

async fn a_process_is_ready_only_while_its_store_takes_writes(db: Db) {
    let admin = Admin(db.policies("[server.a]\nidempotency.caller = 'all'").await.admin());
    until(async || admin.get("/ready").await.0 == 200).await;

    let lock = db.lock().await;
    jump(secs(2)).await;
    let (status, answer) = admin.get("/ready").await;
    assert_eq!((status, &answer["reasons"][0]), (503, &"the store did not answer in time".into()));

    drop(lock);
    until(async || admin.get("/ready").await.0 == 200).await;
}

async fn a_store_of_dead_letters_is_not_needed_for_readiness(db: Db) {
    let url = serve(db.policies("[client.a]\ndead_letter.enabled = true\n[server.b]").await.admin()).await;
    let _lock = db.lock().await;
    let response = bare_reqwest().build().unwrap().get(format!("{url}/ready")).send().await.unwrap();
    assert_eq!(response.status(), 200);
}
