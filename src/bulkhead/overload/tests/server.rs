use super::super::server::{Counted, LATELY, Overload};
use super::super::signals::Finding::{self, Nothing, Queue, Surge};
use super::super::signals::Standing::{GivingWay, Highest, Lower};
use crate::Priority::{self, Critical, Normal};
use crate::time::Time;

#[test]
fn a_route_stands_below_the_priorities_that_have_lately_had_requests_or_a_shortage() {
    let (server, now) = (Overload::default(), Time::now());
    let standing = |priority, now| server.others(priority, Counted::default(), false, now).standing;
    let standings = |now| Priority::HIGHEST_FIRST.map(|priority| standing(priority, now));
    server.class(Critical).last_request.store(now);
    assert_eq!(standings(now), [Highest, Lower, Lower]);
    server.class(Normal).last_shortage.store(now);
    assert_eq!(standings(now), [Highest, Lower, GivingWay]);
    assert_eq!(standings(now.plus(LATELY)), [Highest; 3]);
}

#[test]
fn a_route_learns_the_gravest_finding_of_the_others_of_its_priority() {
    let server = Overload::default();
    let normal = |finding: Finding| Counted { priority: Normal, finding };
    let seen_by = |own| server.others(Normal, normal(own), false, Time::now()).finding;
    server.recount(normal(Nothing), normal(Surge));
    assert_eq!([Nothing, Surge].map(seen_by), [Surge, Nothing]);
    server.recount(normal(Nothing), normal(Queue));
    assert_eq!([Nothing, Surge, Queue].map(seen_by), [Queue, Queue, Surge]);
    server.recount(normal(Queue), Counted { priority: Critical, finding: Queue });
    server.recount(normal(Surge), normal(Nothing));
    assert_eq!(seen_by(Nothing), Nothing);
}
