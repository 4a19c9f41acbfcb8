//! A record as JSON, and as text for a terminal.

use std::fmt;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use http_body::Body;
use seawall::dead_letter::Letter;
use serde::Serialize;

use crate::text::{Table, age, plain};

/// `docs/dead-letters.md` describes these fields.
#[derive(Serialize)]
pub struct Record {
    id: String,
    queue: String,
    tenant: Option<String>,
    ordering_key: Option<String>,
    status: &'static str,
    may_have_run: bool,
    repeatable: bool,
    redrives: u32,
    created_at: Time,
    updated_at: Time,
    attempts: Vec<Attempt>,
    method: Option<String>,
    uri: Option<String>,
    #[serde(flatten)]
    content: Option<Content>,
}

#[derive(Serialize)]
struct Attempt {
    at: Time,
    status: Option<u16>,
    outcome: String,
    may_have_run: bool,
}

#[derive(Serialize)]
struct Content {
    headers: Vec<(String, Data)>,
    body: Data,
    trailers: Vec<(String, Data)>,
}

/// Text where the bytes are UTF-8, and otherwise `{"base64": "..."}`.
#[derive(Serialize)]
#[serde(untagged)]
enum Data {
    Text(String),
    Binary { base64: String },
}

#[derive(Serialize)]
struct Time(#[serde(serialize_with = "as_rfc3339")] SystemTime);

fn as_rfc3339<S: serde::Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&Time(*time))
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::try_from(self.0).unwrap_or(jiff::Timestamp::MAX).fmt(f)
    }
}

impl Data {
    fn new(bytes: &[u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Binary { base64: BASE64_STANDARD.encode(bytes) }, |text| Self::Text(text.into()))
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(&text.split('\n').map(plain).collect::<Vec<_>>().join("\n")),
            Self::Binary { base64 } => write!(f, "(base64) {base64}"),
        }
    }
}

impl Record {
    pub fn without_content(letter: &Letter) -> Self {
        let request = letter.request();
        let attempt = |attempt: &seawall::dead_letter::Attempt| Attempt {
            at: Time(attempt.at),
            status: attempt.status,
            outcome: attempt.outcome.clone(),
            may_have_run: attempt.may_have_run,
        };
        Self {
            id: letter.id().into(),
            queue: letter.queue().into(),
            tenant: letter.tenant().map(String::from),
            ordering_key: letter.ordering_key().map(String::from),
            status: letter.status().as_str(),
            may_have_run: letter.may_have_run(),
            repeatable: letter.is_repeatable(),
            redrives: letter.redrives(),
            created_at: Time(letter.created_at()),
            updated_at: Time(letter.updated_at()),
            attempts: letter.attempts().iter().map(attempt).collect(),
            method: request.as_ref().map(|request| request.method().to_string()),
            uri: request.as_ref().map(|request| request.uri().to_string()),
            content: None,
        }
    }

    pub fn whole(letter: &Letter) -> Self {
        let fields = |fields: &HeaderMap| {
            fields.iter().map(|(name, value)| (name.to_string(), Data::new(value.as_bytes()))).collect()
        };
        let (head, body) = letter.request().unwrap_or_default().into_parts();
        let content = Content {
            headers: fields(&head.headers),
            body: Data::new(letter.body()),
            trailers: fields(&trailers(body)),
        };
        Self { content: Some(content), ..Self::without_content(letter) }
    }

    fn standing(&self) -> String {
        let needs_force = self.may_have_run && !self.repeatable && self.status != "in_flight";
        format!("{}{}", self.status, if needs_force { ", needs --force" } else { "" })
    }

    fn request_line(&self) -> String {
        self.method
            .as_ref()
            .zip(self.uri.as_ref())
            .map_or("(a message)".into(), |(method, uri)| plain(&format!("{method} {uri}")))
    }
}

/// A stored body is in memory, so it never has to be waited for.
fn trailers(body: seawall::Body) -> HeaderMap {
    let mut body = pin!(body);
    while let Poll::Ready(Some(Ok(frame))) = body.as_mut().poll_frame(&mut Context::from_waker(Waker::noop())) {
        if let Ok(trailers) = frame.into_trailers() {
            return trailers;
        }
    }
    HeaderMap::new()
}

pub fn table(records: &[Record]) -> Table {
    const WIDEST: usize = 60;

    let cut = |text: String| {
        if text.chars().count() > WIDEST { text.chars().take(WIDEST - 3).chain("...".chars()).collect() } else { text }
    };
    let mut table = Table::of_text();
    table.push("id", ["queue", "status", "age", "redrives", "request", "last outcome"]);
    for record in records {
        let outcome = record.attempts.last().map_or("-".into(), |attempt| plain(&attempt.outcome));
        let (stored, redrives) = (age(record.created_at.0.elapsed().unwrap_or_default()), record.redrives.to_string());
        table.push(
            &record.id,
            [plain(&record.queue), record.standing(), stored, redrives, record.request_line(), outcome].map(cut),
        );
    }
    table
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let yes_no = |flag| if flag { "yes" } else { "no" }.to_owned();
        let facts = [
            ("id", Some(self.id.clone())),
            ("queue", Some(self.queue.clone())),
            ("tenant", self.tenant.clone()),
            ("ordering key", self.ordering_key.clone()),
            ("status", Some(self.standing())),
            ("may have run", Some(yes_no(self.may_have_run))),
            ("repeatable", Some(yes_no(self.repeatable))),
            ("redrives", Some(self.redrives.to_string())),
            ("stored", Some(self.created_at.to_string())),
        ];
        for (label, value) in facts {
            value.map_or(Ok(()), |value| writeln!(f, "{label:<13}{}", plain(&value)))?;
        }
        for attempt in &self.attempts {
            writeln!(f, "{:<13}{}  {}", "attempt", attempt.at, plain(&attempt.outcome))?;
        }
        write!(f, "\n{}", self.request_line())?;
        let Some(Content { headers, body, trailers }) = &self.content else { return Ok(()) };
        headers.iter().try_for_each(|(name, value)| write!(f, "\n{name}: {value}"))?;
        write!(f, "\n\n{body}")?;
        trailers.iter().try_for_each(|(name, value)| write!(f, "\n{name}: {value}"))
    }
}
