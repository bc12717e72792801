//! Two hosts on one machine: network namespaces of the test's own, joined by one link.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use super::mpirun;
use crate::outputs;

/// These exist inside the two namespaces only.
const ADDRESSES: [&str; 2] = ["10.0.0.1", "10.0.0.2"];
const LINK: &str = "wire";

pub struct Hosts {
    names: [String; 2],
    folder: TempDir,
}

fn ip(arguments: String) {
    outputs(Command::new("ip").args(arguments.split(' ')), true);
}

impl Hosts {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("optask").tempdir().unwrap();
        let names =
            [0, 1].map(|host| format!("{}-{host}", folder.path().file_name().unwrap().display()));
        let hosts = Self { names, folder };
        let [first, second] = &hosts.names;
        hosts.names.iter().for_each(|name| ip(format!("netns add {name}")));
        ip(format!("link add {LINK} netns {first} type veth peer name {LINK} netns {second}"));
        for (name, address) in hosts.names.iter().zip(ADDRESSES) {
            ip(format!("-n {name} address add {address}/24 dev {LINK}"));
            ip(format!("-n {name} link set {LINK} up"));
            ip(format!("-n {name} link set lo up"));
        }
        // It stands in for `ssh`. Open MPI tells hosts apart by their names.
        let agent = format!(
            "#!/bin/sh\nshift\nexec ip netns exec {second} unshare --uts sh -c \"hostname second; $*\"\n"
        );
        let path = hosts.folder.path().join("agent");
        fs::write(&path, agent).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
        hosts
    }

    /// Starts one rank on each host.
    pub fn mpirun(&self) -> Command {
        let (plain, mut command) = (mpirun(2), Command::new("ip"));
        command.args(["netns", "exec", &self.names[0], "mpirun"]).args(plain.get_args());
        command.args(["--host", &ADDRESSES.join(",")]);
        command.envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
        command.env("OMPI_MCA_plm", "rsh").env("OMPI_MCA_btl", "self,tcp");
        command.env("OMPI_MCA_orte_tmpdir_base", self.folder.path());
        command.env("OMPI_MCA_plm_rsh_agent", self.folder.path().join("agent"));
        command.env("OMPI_MCA_oob_tcp_if_include", LINK).env("OMPI_MCA_btl_tcp_if_include", LINK);
        command
    }

    /// What a rank does to cut the link. Packets then vanish, and no connection is closed.
    pub fn cut() {
        ip(format!("link set {LINK} down"));
    }

    /// The ids of the processes that run on either host.
    pub fn processes(&self) -> Vec<String> {
        let list = |name| Command::new("ip").args(["netns", "pids", name]).output().unwrap().stdout;
        let lists = self.names.iter().flat_map(|name| list(name.as_str())).collect();
        String::from_utf8(lists).unwrap().lines().map(str::to_owned).collect()
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        _ = Command::new("kill").arg("-KILL").args(self.processes()).output();
        for name in &self.names {
            _ = Command::new("ip").args(["netns", "delete", name]).output();
        }
    }
}
