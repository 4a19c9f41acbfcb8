//! Requests to the admin routes.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{RequestBuilder, Response, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::runtime::Runtime;

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A policy with 10,000 origins takes about 5 MiB.
const MAX_ANSWER: usize = 64 << 20;
/// Every answer of the admin routes has this header.
const MARKER: &str = "seawall-admin";

#[derive(clap::Args)]
pub struct TokenArg {
    /// The token that the program gave its admin routes. Prefer the variable, since other users can see arguments.
    #[arg(long, env = "SEAWALL_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

pub struct AdminClient {
    /// It has no password, query or final slash.
    base: String,
    /// The value of `Authorization`, if there is a token.
    bearer: Option<HeaderValue>,
    http: reqwest::Client,
    runtime: Runtime,
}

impl TokenArg {
    fn bearer(&self) -> Result<Option<HeaderValue>> {
        let Some(token) = self.token.as_deref().map(str::trim).filter(|token| !token.is_empty()) else {
            return Ok(None);
        };
        let bearer = HeaderValue::try_from(format!("Bearer {token}"));
        let mut bearer = bearer.context("the token must be one line of printable ASCII")?;
        bearer.set_sensitive(true);
        Ok(Some(bearer))
    }
}

impl AdminClient {
    pub fn new(url: &str, token: &TokenArg) -> Result<Self> {
        let url = parse_url(url)?;
        // A redirect could lead the token elsewhere.
        let mut builder = reqwest::Client::builder().timeout(TIME_LIMIT).redirect(redirect::Policy::none());
        if is_loopback(&url) {
            builder = builder.no_proxy();
        }
        if url.scheme() == "http" {
            // A small container may have no certificates to load.
            builder = builder.tls_certs_only([]);
        }
        Ok(Self {
            base: url.as_str().trim_end_matches('/').to_owned(),
            bearer: token.bearer()?,
            http: builder.build()?,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }

    pub fn url(&self) -> &str {
        &self.base
    }

    pub fn status(&self) -> Result<Value> {
        let url = format!("{}/status", self.base);
        // After a mistyped port, a token that was sent at once would go to some other service.
        let mut response = self.send(self.http.get(&url))?;
        if response.status() == StatusCode::UNAUTHORIZED {
            response = self.send(self.http.get(&url).header(AUTHORIZATION, self.bearer()?))?;
        }
        self.read(response)
    }

    pub fn order(&self, order: &Value) -> Result<Value> {
        let bearer = self.bearer()?;
        let url = format!("{}/orders", self.base);
        // This finds the admin routes before the token is sent.
        self.send(self.http.get(&url))?;
        let request = self.http.post(url).header(AUTHORIZATION, bearer).header(CONTENT_TYPE, "application/json");
        self.read(self.send(request.body(order.to_string()))?)
    }

    fn bearer(&self) -> Result<&HeaderValue> {
        self.bearer.as_ref().context("this needs the program's token; set SEAWALL_ADMIN_TOKEN, or pass --token")
    }

    /// Fails unless the answer comes from the admin routes.
    fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = self.runtime.block_on(async { request.send().await }).map_err(reqwest::Error::without_url);
        let response = response.with_context(|| format!("no answer from {}", self.base))?;
        ensure!(
            response.headers().contains_key(MARKER),
            "there are no admin routes at {} (status {}); give the address, and any prefix, at which the program serves \
             policies.admin()",
            self.base,
            response.status()
        );
        Ok(response)
    }

    fn read(&self, response: Response) -> Result<Value> {
        let status = response.status();
        let answer = self.runtime.block_on(read_json(response));
        let answer = answer.with_context(|| format!("cannot read the answer of {}", self.base))?;
        match answer["error"].as_str() {
            _ if status.is_success() => Ok(answer),
            Some(error) => bail!("{error}"),
            None => bail!("{} answered with status {status}", self.base),
        }
    }
}

/// Its errors do not repeat the text, which may hold a password.
fn parse_url(text: &str) -> Result<Url> {
    const EXPECTED: &str = "expected a URL such as http://127.0.0.1:9000 or https://host/admin";
    let text = text.trim();
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    let url = url.context(EXPECTED)?;
    ensure!(matches!(url.scheme(), "http" | "https"), EXPECTED);
    let has_userinfo = !url.username().is_empty() || url.password().is_some();
    ensure!(
        !has_userinfo && url.query().is_none() && url.fragment().is_none(),
        "{EXPECTED}, with no user, password or query"
    );
    Ok(url)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

async fn read_json(mut response: Response) -> Result<Value> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        ensure!(body.len() + chunk.len() <= MAX_ANSWER, "it is larger than {} MiB", MAX_ANSWER >> 20);
        body.extend_from_slice(&chunk);
    }
    Ok(serde_json::from_slice(&body)?)
}
