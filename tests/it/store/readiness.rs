//! The admin routes' readiness check follows the store.

use super::*;
use crate::admin::Admin;

on_both_stores!(a_process_is_ready_only_while_its_store_takes_writes);

async fn a_process_is_ready_only_while_its_store_takes_writes(db: Db) {
    let admin = Admin(db.policies("[client.a]").await.admin());
    until(async || admin.get("/ready").await.0 == 200).await;

    let lock = db.lock().await;
    jump(secs(2)).await;
    let (status, answer) = admin.get("/ready").await;
    assert_eq!((status, &answer["reasons"][0]), (503, &"the store did not answer in time".into()));

    drop(lock);
    until(async || admin.get("/ready").await.0 == 200).await;
}
