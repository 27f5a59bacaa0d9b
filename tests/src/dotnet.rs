//! Compiling C# with an SDK's own compiler, which takes a fraction of the time of `dotnet build`.

use crate::{Lab, runtime};
use std::fs;

/// An awkward name.
pub const ASSEMBLIES: &str = "Café®";

pub struct DotNet {
    version: u32,
    pub root: String,
}

impl DotNet {
    pub fn sdk(version: u32) -> Self {
        let root = runtime(&format!("dotnet-sdk-{version}")).join("lib/dotnet");
        Self { version, root: root.display().to_string() }
    }

    /// A command for a shell, which still needs its files.
    pub fn compiler(&self) -> String {
        let root = &self.root;
        format!(
            "env DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 {root}/dotnet {root}/sdk/*/Roslyn/bincore/csc.dll \
             -optimize -debug:portable $(printf -- '-r:%s ' {root}/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll)"
        )
    }

    /// Returns the command that runs the program.
    pub fn compile(&self, lab: &Lab, name: &str, arguments: &str) -> String {
        let options = serde_json::json!({"runtimeOptions": {
            "framework": {"name": "Microsoft.NETCore.App", "version": format!("{}.0.0", self.version)},
            "configProperties": {"System.Globalization.Invariant": true},
        }});
        let stem = format!("{ASSEMBLIES}/{name}");
        fs::create_dir_all(lab.path(ASSEMBLIES)).unwrap();
        fs::write(lab.path(format!("{stem}.runtimeconfig.json")), options.to_string()).unwrap();
        lab.shell(&format!("{} -out:{stem}.dll {arguments}", self.compiler())).ok();
        format!("{}/dotnet {stem}.dll", self.root)
    }
}
