//! A folder on this machine or in a bucket. Its files are known by keys such as `in/orders.csv`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpClient, HttpConnector};
use object_store::local::LocalFileSystem;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use secrecy::ExposeSecret;

use super::error::on_disk;
use crate::connectors::Probe;
use crate::engine::{Error, ErrorKind, Result};
use crate::model::connection::{Secrets, TlsMode};
use crate::model::fault::Fault;
use crate::model::s3_connection::S3Settings;
use crate::net::{self, files::FilesFolder};

/// It also covers the sending of a part.
const READ_PATIENCE: Duration = Duration::from_secs(300);
const RETRIES: usize = 4;

#[derive(Clone)]
pub struct Storage {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) home: Home,
    identity: String,
}

#[derive(Clone)]
pub(super) enum Home {
    /// With the limits that a connection has, and the service's own folders have not.
    Disk {
        root: PathBuf,
        guard: Option<FilesFolder>,
    },
    Bucket {
        client: AmazonS3,
        prefix: Path,
        encrypted: bool,
    },
}

/// Has `object_store` use our client, with its address check, and not one of its own.
#[derive(Debug)]
struct OwnClient(reqwest::Client);

impl HttpConnector for OwnClient {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

fn parse_key(key: &str) -> Option<Path> {
    Path::parse(key).ok().filter(|_| !key.starts_with('/'))
}

impl Storage {
    pub fn on_disk(root: PathBuf, guard: Option<FilesFolder>) -> Self {
        let store = Arc::new(LocalFileSystem::new().with_fsync(true));
        Self { store, identity: format!("file://{}", root.display()), home: Home::Disk { root, guard } }
    }

    pub fn in_bucket(settings: &S3Settings, secrets: &Secrets) -> Result<Self, Fault> {
        let S3Settings { bucket, prefix, endpoint, region, access_key_id, tls } = settings;
        if let Some(url) = endpoint.as_deref().and_then(|url| url::Url::parse(url).ok()) {
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            net::check_literal(host).map_err(|error| Fault::new("/endpoint", error.to_string()))?;
        }
        let client = net::http::client(net::tls::client_config(tls, secrets.client_key.as_ref())?, false);
        let client =
            client.read_timeout(READ_PATIENCE).build().map_err(|error| Fault::new("/tls", error.to_string()))?;
        let builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(region)
            .with_allow_http(true)
            .with_http_connector(OwnClient(client))
            .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() });
        let builder = match endpoint {
            Some(endpoint) => builder.with_endpoint(endpoint),
            // Amazon's certificate does not cover a bucket's name that has dots.
            None => builder.with_virtual_hosted_style_request(!bucket.contains('.')),
        };
        // Without keys of its own, the library would look for the machine's.
        let secret = secrets.password.as_ref().map_or("", ExposeSecret::expose_secret);
        let mut builder =
            builder.with_access_key_id(access_key_id.as_deref().unwrap_or_default()).with_secret_access_key(secret);
        if let Some(token) = &secrets.token {
            builder = builder.with_token(token.expose_secret());
        }
        let client = builder
            .with_skip_signature(access_key_id.is_none())
            .build()
            .map_err(|error| Fault::new("/endpoint", error.to_string()))?;
        let identity = format!("{}/{bucket}/{prefix}", endpoint.as_deref().unwrap_or("s3:/"));
        let prefix = parse_key(prefix)
            .ok_or_else(|| Fault::new("/prefix", "it can't have an empty part, `.`, `..` or a control character"))?;
        Ok(Self {
            store: Arc::new(client.clone()),
            identity,
            home: Home::Bucket { client, prefix, encrypted: tls.mode != TlsMode::Disable },
        })
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Where the key is on this machine, with links resolved. `None` in a bucket.
    pub(super) fn real(&self, key: &str) -> Result<Option<PathBuf>> {
        let outside = || Error::refused(format!("\"{key}\" is not a path inside the connection's folder"));
        parse_key(key).ok_or_else(outside)?;
        match &self.home {
            Home::Disk { root, guard: Some(guard) } => guard.real(&root.join(key)).ok_or_else(outside).map(Some),
            Home::Disk { root, guard: None } => Ok(Some(root.join(key))),
            Home::Bucket { .. } => Ok(None),
        }
    }

    pub(super) fn path(&self, key: &str) -> Result<Path> {
        let unusable = || Error::refused(format!("\"{key}\" can't be the path of a file"));
        match (self.real(key)?, &self.home) {
            (None, Home::Bucket { prefix, .. }) => {
                Ok(prefix.parts().chain(parse_key(key).ok_or_else(unusable)?.parts()).collect())
            }
            (real, _) => real.and_then(|real| Path::from_absolute_path(real).ok()).ok_or_else(unusable),
        }
    }

    /// The file appears whole, and is durable.
    pub async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        Ok(self.store.put(&self.path(key)?, bytes.into()).await.map(drop)?)
    }

    pub async fn get(&self, key: &str) -> Result<Bytes> {
        Ok(self.store.get(&self.path(key)?).await?.bytes().await?)
    }

    pub async fn delete(&self, keys: &[String]) -> Result<()> {
        let paths: Vec<_> = keys.iter().map(|key| self.path(key).map(Ok)).collect::<Result<_>>()?;
        let mut deleted = self.store.delete_stream(stream::iter(paths).boxed());
        while let Some(result) = deleted.next().await {
            if !matches!(result, Err(object_store::Error::NotFound { .. })) {
                result?;
            }
        }
        Ok(())
    }

    /// On a disk, a folder outlasts its files, and so do those that were never completed.
    pub async fn remove_folder(&self, key: &str, with_content: bool) {
        if let Ok(Some(real)) = self.real(key) {
            let _ =
                if with_content { tokio::fs::remove_dir_all(real).await } else { tokio::fs::remove_dir(real).await };
        }
    }

    pub(in crate::connectors) async fn probe(&self, may_write: bool) -> Result<Probe> {
        let (client, prefix, encrypted) = match &self.home {
            Home::Bucket { client, prefix, encrypted } => (client, prefix, *encrypted),
            Home::Disk { root, .. } => {
                let missing = |error| {
                    if root.exists() {
                        on_disk(&error)
                    } else {
                        Error::new(ErrorKind::Name, "the folder is not there yet")
                    }
                };
                let nearest = root.ancestors().find(|folder| folder.exists()).unwrap_or(root);
                let writing = if may_write {
                    tempfile::tempfile_in(nearest).map(drop).map_err(|error| on_disk(&error))
                } else {
                    Ok(())
                };
                return Ok(Probe {
                    server_version: "files".into(),
                    encrypted: false,
                    reading: root.read_dir().map(drop).map_err(missing),
                    writing,
                });
            }
        };
        let reading = match client.list(Some(prefix)).try_next().await.map_err(Error::from) {
            Err(error) if error.kind != ErrorKind::Privilege => return Err(error),
            listed => listed.map(drop),
        };
        // An upload that is never completed makes no file.
        let (path, mut writing) = (self.path(".acequia-probe")?, Ok(()));
        if may_write {
            writing = async { client.abort_multipart(&path, &client.create_multipart(&path).await?).await }
                .await
                .map_err(Error::from);
        }
        Ok(Probe { server_version: "S3".into(), encrypted, reading, writing })
    }
}
