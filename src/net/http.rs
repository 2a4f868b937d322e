//! The one HTTP client. It uses no proxy, and follows a redirect only within its origin.

use std::error::Error;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Client, ClientBuilder, StatusCode};

const CONNECT_PATIENCE: Duration = Duration::from_secs(15);
/// Below most servers' own limits, so that a call seldom meets a socket that is just closing.
const IDLE_LIMIT: Duration = Duration::from_secs(3);
const MAX_REDIRECTS: usize = 5;

struct CheckedNames;

impl Resolve for CheckedNames {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(
            async move { Ok(Box::new(super::resolve(name.as_str(), 0, CONNECT_PATIENCE).await?.into_iter()) as Addrs) },
        )
    }
}

/// A host that is written as an address is not resolved, so the caller checks it with `check_literal`.
/// With `only_reads` false, a redirect that would turn the call into a GET and drop its body is not followed.
pub fn client(tls: rustls::ClientConfig, only_reads: bool) -> ClientBuilder {
    let follow = move |attempt: Attempt<'_>| {
        let stays = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
        let drops_call = !only_reads && matches!(attempt.status(), StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND);
        if stays && !drops_call && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    };
    Client::builder()
        .tls_backend_preconfigured(tls)
        .dns_resolver(CheckedNames)
        .no_proxy()
        .redirect(Policy::custom(follow))
        .referer(false)
        .connect_timeout(CONNECT_PATIENCE)
        .pool_idle_timeout(IDLE_LIMIT)
        .user_agent(concat!("acequia/", env!("CARGO_PKG_VERSION")))
}

/// From the outermost to the first. The error itself is left out, since it shows the URL.
pub fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    // An I/O error passes over the error that it wraps.
    std::iter::successors(error.source(), |&cause| {
        let wrapped = cause.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref()).map(|inner| inner as _);
        wrapped.or(cause.source())
    })
}
