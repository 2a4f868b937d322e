//! A folder on the disk or in a bucket, as whoever drops and fetches its files sees it.

use std::sync::Arc;

use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};

use super::{Service, Value, json, merged, unique, variable};

const BUCKET: &str = "acequia";

pub struct Folder {
    pub store: Arc<dyn ObjectStore>,
    /// Those of a connection to it.
    pub settings: Value,
}

impl Folder {
    pub fn on_disk(service: &Service) -> Self {
        let root = service.files().join("folder");
        std::fs::create_dir_all(&root).unwrap();
        Self {
            store: Arc::new(LocalFileSystem::new_with_prefix(root).unwrap()),
            settings: json!({"type": "files", "path": "folder"}),
        }
    }

    pub fn in_bucket() -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let (endpoint, secret, prefix) =
            (variable("ACEQUIA_TEST_S3_ENDPOINT"), variable("ACEQUIA_TEST_S3_SECRET"), unique("folder"));
        let bucket = AmazonS3Builder::new().with_endpoint(&endpoint).with_allow_http(true).with_bucket_name(BUCKET);
        let bucket = bucket.with_access_key_id(BUCKET).with_secret_access_key(&secret).build().unwrap();
        let settings = json!({"type": "s3", "bucket": BUCKET, "prefix": prefix, "endpoint": endpoint, "access_key_id": BUCKET, "secret_access_key": secret});
        Self { store: Arc::new(PrefixStore::new(bucket, prefix)), settings }
    }

    pub async fn connect(self, service: &Service, name: &str) -> Self {
        service.api.post("/v1/connections", merged(json!({"name": name}), self.settings.clone())).await.is(201);
        self
    }

    pub async fn put(&self, key: &str, content: impl AsRef<[u8]>) {
        self.store.put(&Path::parse(key).unwrap(), content.as_ref().to_vec().into()).await.unwrap();
    }

    pub async fn get(&self, key: &str) -> Vec<u8> {
        self.store.get(&Path::parse(key).unwrap()).await.unwrap().bytes().await.unwrap().into()
    }

    pub async fn text(&self, key: &str) -> String {
        String::from_utf8(self.get(key).await).unwrap()
    }

    pub async fn remove(&self, key: &str) {
        self.store.delete(&Path::parse(key).unwrap()).await.unwrap();
    }

    /// Sorted, and with the hidden ones.
    pub async fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> =
            self.store.list(None).map_ok(|file| file.location.to_string()).try_collect().await.unwrap();
        keys.sort();
        keys
    }
}
