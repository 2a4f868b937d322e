use crate::support::*;

/// Makes a test of each function for a folder on the disk and for one in a bucket.
macro_rules! in_each_folder {
    ($($test:ident),* $(,)?) => {
        cases!(on_disk: [ignore = "needs tests/run"] ($crate::files::Desk::new(false, &[])) $($test)*);
        cases!(in_bucket: [ignore = "needs tests/run"] ($crate::files::Desk::new(true, &[])) $($test)*);
    };
}

mod connecting;
mod folders;
mod formats;
mod reading;
mod saved;
mod writing;

/// A rig between two PostgreSQL databases, with the connection "files" too.
pub struct Desk {
    pub rig: Rig,
    pub folder: Folder,
}

impl Desk {
    pub async fn new(in_bucket: bool, settings: &[(&str, &str)]) -> Self {
        let rig = Rig::around(Service::start(Engine::Sqlite, settings).await, Engine::Postgres, Engine::Postgres).await;
        let folder = if in_bucket { Folder::in_bucket() } else { Folder::on_disk(&rig.service) };
        Self { folder: folder.connect(&rig.service, "files").await, rig }
    }

    /// The run of a step that loads the entry into the table `t`, anew unless the entry says otherwise.
    pub async fn load(&self, entry: Value) -> Value {
        self.rig
            .attempt(json!({"source": "files", "write_mode": "drop", "tables": [merged(json!({"into": "t"}), entry)]}))
            .await
    }

    pub async fn select(&self, sql: &str) -> String {
        self.rig.destination.text(sql).await
    }

    pub async fn types(&self) -> String {
        self.select("SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped").await
    }
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    std::io::Read::read_to_end(
        &mut flate2::read::GzEncoder::new(bytes.as_ref(), flate2::Compression::fast()),
        &mut packed,
    )
    .unwrap();
    packed
}

pub fn lines(header: &str, count: u32, line: impl Fn(u32) -> String) -> String {
    (1..=count).fold(format!("{header}\n"), |all, number| all + &line(number) + "\n")
}
