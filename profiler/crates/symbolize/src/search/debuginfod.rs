//! Fetching debug files by build id, from the servers in `DEBUGINFOD_URLS`.

use super::ima::{self, Keys};
use anyhow::{Context, Result, anyhow, bail, ensure};
use hotwait_sys::http::{self, Proxies, Tls};
use hotwait_sys::users;
use hotwait_text::{hex, quoted};
use reqwest::StatusCode;
use reqwest::blocking::{Client, ClientBuilder};
use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once, OnceLock};
use std::time::Duration;
use std::{env, io};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server may have to unpack an archive before it answers.
const ANSWER_SECONDS: u64 = 90;
pub const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_BYTES: u64 = 8 << 30;
/// A server that lacked a file is not asked for it again sooner.
const MISS_TIME: Duration = Duration::from_secs(600);
/// A file that has not been used for this long is removed.
const KEEP_TIME: Duration = Duration::from_secs(30 * 86_400);

const UNREACHABLE: &str = "it can't be reached";
const NO_KEYS: &str =
    "ima:enforcing asks for signatures, and DEBUGINFOD_IMA_CERT_PATH names no folder with a key";

/// It is never dropped, as that would wait for a name lookup that has timed out.
static CLIENT: LazyLock<Result<Client>> = LazyLock::new(|| {
    let builder = http::builder(Tls::default(), &Proxies::from_environment()?)?
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(DOWNLOAD_TIMEOUT);
    // A blocking client's timeout is for each wait, and the one above for all together.
    let silence = Duration::from_secs(number_in("DEBUGINFOD_TIMEOUT").unwrap_or(ANSWER_SECONDS));
    Ok(ClientBuilder::from(builder).timeout(silence).build()?)
});

/// Whether a file's refusal is its whole server's, which has one warning of its own.
pub fn is_servers_failure(why: &str) -> bool {
    why.starts_with(UNREACHABLE) || why == NO_KEYS
}

pub struct Server {
    url: String,
    /// Why it is not asked again in this run.
    failure: OnceLock<String>,
    needs_signatures: bool,
}

/// `ima:` words set the policy for the servers that follow them. Only `ima:ignore` waives signatures.
fn servers_in(urls: &str) -> Vec<Server> {
    let mut needs_signatures = false;
    let server = |word: &str| {
        if let Some(policy) = word.strip_prefix("ima:") {
            needs_signatures = policy != "ignore";
            return None;
        }
        let scheme = if word.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{}", word.trim_end_matches('/'));
        Some(Server { url, failure: OnceLock::new(), needs_signatures })
    };
    urls.split_whitespace().filter_map(server).collect()
}

impl Server {
    pub fn warning(&self) -> Option<String> {
        self.failure
            .get()
            .map(|why| format!("debuginfod at {} gave no names, as {why}", quoted(self.shown())))
    }

    fn give_up(&self, why: &str) -> anyhow::Error {
        anyhow!("{}", self.failure.get_or_init(|| format!("{UNREACHABLE} ({why})")))
    }

    /// Without a user's name and password, which must not reach a capture.
    pub fn shown(&self) -> String {
        let (scheme, rest) = self.url.split_once("://").unwrap_or(("", &self.url));
        format!("{scheme}://{}", rest.rsplit_once('@').map_or(rest, |(_, place)| place))
    }
}

pub struct Debuginfod {
    pub servers: Vec<Server>,
    folder: PathBuf,
    cleanup: Once,
    keys: OnceLock<Keys>,
}

impl Debuginfod {
    pub fn from_environment() -> Option<Self> {
        let servers = servers_in(&env::var("DEBUGINFOD_URLS").ok()?);
        let set = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        // sudo may pass on the user's variables, and root must not write where they lead.
        let cache = match users::sudo_user() {
            Some(_) => users::account(0).ok().flatten().map(|root| root.home.join(".cache")),
            None => set("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache"))),
        };
        let folder = cache.unwrap_or_default().join("hotwait/debuginfod");
        (!servers.is_empty()).then(|| Self {
            servers,
            folder,
            cleanup: Once::new(),
            keys: OnceLock::new(),
        })
    }

    pub fn cache_path(&self, build_id: &[u8]) -> PathBuf {
        self.folder.join(format!("{}.debug", hex(build_id)))
    }

    /// `None` if the server has no such file. What passes `check` is kept in the cache.
    pub fn fetch(
        &self,
        server: &Server,
        build_id: &[u8],
        check: impl FnOnce(&File) -> Result<()>,
    ) -> Result<Option<File>> {
        let keys = server.needs_signatures.then(|| self.keys.get_or_init(Keys::from_environment));
        if keys.is_some_and(Keys::is_empty) {
            server.failure.get_or_init(|| NO_KEYS.to_owned());
        }
        if let Some(failure) = server.failure.get() {
            bail!("{failure}");
        }
        let miss = self.folder.join(format!(
            "{}.{:08x}.missing",
            hex(build_id),
            crc32fast::hash(server.shown().as_bytes())
        ));
        if age(&miss).is_some_and(|age| age < MISS_TIME) {
            return Ok(None);
        }
        let unwritable =
            || format!("can't write the cache in {}; set XDG_CACHE_HOME", quoted(&self.folder));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)
            .with_context(unwritable)?;
        let mut download =
            tempfile::NamedTempFile::new_in(&self.folder).with_context(unwritable)?;
        let url = format!("{}/buildid/{}/debuginfo", server.url, hex(build_id));
        self.cleanup.call_once(|| self.remove_unused_files());
        let response = match CLIENT.as_ref().map(|client| client.get(url).send()) {
            Ok(Ok(response)) => response,
            Ok(Err(error)) if error.is_builder() => bail!("it is no http or https URL"),
            Ok(Err(error)) => return Err(server.give_up(&http::reason(&error))),
            Err(error) => return Err(server.give_up(&format!("{error:#}"))),
        };
        let status = response.status();
        if status == StatusCode::NOT_FOUND {
            // Without the note it is only asked again.
            let _ = download.persist(miss);
            return Ok(None);
        }
        ensure!(status.is_success(), "the server answered with status {}", status.as_u16());
        let signature = response.headers().get(ima::HEADER).cloned();
        let most = number_in("DEBUGINFOD_MAXSIZE").unwrap_or(MAX_BYTES);
        let bytes =
            io::copy(&mut response.take(most + 1), &mut download).context("its download failed")?;
        ensure!(bytes <= most, "it is over the {most} bytes of DEBUGINFOD_MAXSIZE");
        let signature = signature.as_ref().and_then(|it| it.to_str().ok());
        keys.map_or(Ok(()), |keys| keys.check(download.as_file(), signature))
            .context("ima:enforcing asks for a valid signature")?;
        check(download.as_file())?;
        download.persist(self.cache_path(build_id)).map(Some).with_context(unwritable)
    }

    fn remove_unused_files(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let is_ours =
                entry.path().extension().is_some_and(|it| it == "debug" || it == "missing");
            if is_ours && age(&entry.path()).is_some_and(|age| age > KEEP_TIME) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

/// Since it was last written or read.
fn age(path: &Path) -> Option<Duration> {
    let found = path.metadata().ok()?;
    found.modified().ok()?.max(found.accessed().ok()?).elapsed().ok()
}

fn number_in(variable: &str) -> Option<u64> {
    env::var(variable).ok()?.trim().parse::<u32>().ok().filter(|number| *number > 0).map(u64::from)
}
