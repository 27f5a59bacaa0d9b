//! `hotwait completions` and `hotwait man`

use super::destination::Destination;
use anyhow::{Context, Result};
use hotwait_text::{quoted, say};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hotwait completions bash >~/.local/share/bash-completion/completions/hotwait
  hotwait completions zsh >~/.zfunc/_hotwait
  hotwait completions fish >~/.config/fish/completions/hotwait.fish")]
pub struct Completions {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hotwait man | man -l -
  hotwait man ~/.local/share/man/man1")]
pub struct Man {
    /// Write a page for each command into this directory [default: the main page, to stdout]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
}

pub fn completions(arguments: &Completions, mut command: clap::Command) -> Result<()> {
    // The generator panics where it can't write.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "hotwait", &mut script);
    Destination::stdout().write(|out| out.write_all(&script))
}

pub fn man(arguments: &Man, command: clap::Command) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let page = |command: &clap::Command| {
        clap_mangen::Man::new(command.clone())
            .source(concat!("hotwait ", env!("CARGO_PKG_VERSION")))
    };
    let Some(directory) = &arguments.directory else {
        return Destination::stdout().write(|out| page(&command).render(out));
    };
    let cannot = || format!("can't write into {}; name another directory", quoted(directory));
    std::fs::create_dir_all(directory).with_context(cannot)?;
    for command in [&command].into_iter().chain(command.get_subcommands()) {
        // Unlike a report, these are for everyone to read.
        let (page, mut file) =
            (page(command), tempfile::NamedTempFile::new_in(directory).with_context(cannot)?);
        page.render(&mut file).with_context(cannot)?;
        file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        file.persist(directory.join(page.get_filename())).with_context(cannot)?;
    }
    say(format_args!("Wrote the manual pages into {}.", quoted(directory)));
    Ok(())
}
