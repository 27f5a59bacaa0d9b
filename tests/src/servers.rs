//! Debian's servers, each with its files in the lab's folder.

use crate::lab::Lab;
use crate::running::Running;
use std::fmt;
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

/// After this, a script finds PostgreSQL's programs, and they find the lab's server.
pub const POSTGRESQL_SETTING: &str = "export PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH \
    PGHOST=$PWD PGPORT=5432 PGUSER=nobody PGDATABASE=postgres";

/// Where a server listens. It is displayed as nginx writes it.
pub enum Endpoint {
    Unix(PathBuf),
    Loopback(u16),
}

impl Endpoint {
    pub fn free_port() -> Self {
        Self::Loopback(TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port())
    }

    /// Returns the server once it listens here.
    pub fn await_listener(&self, mut server: Running) -> Running {
        server.poll(|server| {
            assert!(server.status().is_none(), "it ended:\n{}", server.output().join("\n"));
            match self {
                Self::Unix(path) => UnixStream::connect(path).ok().map(drop),
                Self::Loopback(port) => TcpStream::connect(("127.0.0.1", *port)).ok().map(drop),
            }
        });
        server
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
            Self::Loopback(port) => write!(formatter, "127.0.0.1:{port}"),
        }
    }
}

/// `location` has the directives for every request.
pub fn nginx(lab: &Lab, listen: &Endpoint, location: &str) -> Running {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders.map(|it| format!("{it}_temp_path .;")).concat();
    let settings = format!(
        "daemon off; user root; pid pid; worker_processes 2; events {{}}
        http {{ access_log off; {folders} server {{
            listen {listen}; location / {{ {location} }}
        }} }}"
    );
    std::fs::write(lab.path("nginx.conf"), settings).unwrap();
    let line = format!("/usr/sbin/nginx -e stderr -p {} -c nginx.conf", lab.path("").display());
    listen.await_listener(lab.start(&line))
}

/// php-fpm with two forked workers, behind nginx.
pub struct PhpSite {
    pub nginx: Running,
    pub fpm: Running,
}

impl PhpSite {
    /// The script answers every request, with the lab's folder as its `DOCUMENT_ROOT`. `flags` are php-fpm's.
    pub fn start(
        lab: &Lab,
        http: &Endpoint,
        fastcgi: &Endpoint,
        script: &Path,
        flags: &str,
    ) -> Self {
        let home = lab.path("");
        let home = home.display();
        let settings = format!(
            "[global]\nerror_log = fpm.log\n[site]\nlisten = {}\npm = static\npm.max_children = 2\n",
            fastcgi.to_string().trim_start_matches("unix:")
        );
        std::fs::write(lab.path("fpm.conf"), settings).unwrap();
        // OPcache would pass over a file that was written in the last two seconds.
        let fpm = fastcgi.await_listener(lab.start(&format!(
            "/usr/sbin/php-fpm8.2 --nodaemonize --force-stderr --allow-to-run-as-root \
            -p {home} -y {home}/fpm.conf -d opcache.file_update_protection=0 {flags}"
        )));
        let location = format!(
            "fastcgi_pass {fastcgi}; fastcgi_param REQUEST_METHOD $request_method;
            fastcgi_param SCRIPT_FILENAME {}; fastcgi_param DOCUMENT_ROOT {home};",
            script.display()
        );
        Self { nginx: nginx(lab, http, &location), fpm }
    }
}

/// Its processes end when their parent does.
pub fn postgresql(lab: &Lab) -> Running {
    let setting = POSTGRESQL_SETTING;
    let as_nobody = "setpriv --reuid nobody --regid nogroup --clear-groups";
    lab.shell(&format!("{setting}; chmod 777 .; {as_nobody} initdb --no-sync -A trust -D data"))
        .ok();
    let script = format!("{setting}; exec {as_nobody} postgres -D data -F -h '' -k $PWD");
    let mut server = Running::start(lab.command("sh").args(["-ec", &script]));
    server.poll(|_| (lab.shell(&format!("{setting}; pg_isready")).status == 0).then_some(()));
    server
}
