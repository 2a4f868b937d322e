use std::io;
use std::path::{Component, Path, PathBuf};

/// The only folder that connections may reach.
#[derive(Debug, Clone)]
pub struct FilesFolder {
    root: PathBuf,
    /// The service's own files, which an operator may have placed inside the folder.
    private: Vec<PathBuf>,
}

impl FilesFolder {
    pub fn open(root: &Path, private: &[PathBuf]) -> io::Result<Self> {
        std::fs::create_dir_all(root)?;
        let private = private.iter().filter_map(|path| path.canonicalize().ok()).collect();
        Ok(Self { root: root.canonicalize()?, private })
    }

    /// The real location of a file that need not exist yet, with every symbolic link resolved.
    pub fn resolve(&self, path: &str) -> Result<PathBuf, String> {
        self.real(path.as_ref())
            .filter(|real| !real.is_dir())
            .ok_or_else(|| format!("\"{path}\" is not a file inside the files folder"))
    }

    pub fn resolve_folder(&self, path: &str) -> Result<PathBuf, String> {
        self.real(path.as_ref())
            .filter(|real| !real.is_file())
            .ok_or_else(|| format!("\"{path}\" is not a folder inside the files folder"))
    }

    /// `None` for what is out of reach.
    pub fn real(&self, path: &Path) -> Option<PathBuf> {
        let joined = self.root.join(path);
        let existing = joined.ancestors().find(|part| part.symlink_metadata().is_ok())?;
        let missing = joined.strip_prefix(existing).ok()?;
        // A link that leads nowhere fails here; creating the file through it could land anywhere.
        let mut real = existing.canonicalize().ok()?;
        for part in missing.components() {
            let Component::Normal(name) = part else { return None };
            real.push(name);
        }
        let is_private = self.private.iter().any(|private| {
            // A database's journal files are its name plus a suffix.
            real.as_os_str().as_encoded_bytes().starts_with(private.as_os_str().as_encoded_bytes())
        });
        (real.starts_with(&self.root) && !is_private).then_some(real)
    }
}
