//! `--slurm`, on a real cluster of one node that listens on loopback.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use super::{assert_same, command, rows, subjects};
use crate::support::{Project, finish};

struct Cluster {
    folder: Project,
    daemons: Vec<Child>,
}

impl Cluster {
    fn start() -> Self {
        let mut cluster = Self { folder: Project::new(), daemons: Vec::new() };
        let folder = &cluster.folder;
        fs::set_permissions(folder.root(), Permissions::from_mode(0o755)).unwrap();
        let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller, node] = ports.map(|listener| listener.local_addr().unwrap().port());
        let (root, user) = (folder.root().display().to_string(), folder.host(&["id", "-un"]));
        let settings = [
            "ClusterName=test\nSlurmctldHost=localhost\nCommunicationParameters=NoCtldInAddrAny,NoInAddrAny"
                .to_owned(),
            format!("SlurmUser={user}SlurmdUser={user}SlurmctldPort={controller}\nSlurmdPort={node}"),
            format!(
                "AuthInfo=socket={root}/munge\nStateSaveLocation={root}/state\nSlurmdSpoolDir={root}/spool"
            ),
            format!("SlurmctldPidFile={root}/controller.pid\nSlurmdPidFile={root}/node.pid"),
            "ProctrackType=proctrack/pgid\nSelectType=select/cons_tres\nSlurmdParameters=config_overrides"
                .to_owned(),
            "SchedulerParameters=batch_sched_delay=0,sched_interval=1".to_owned(),
            "NodeName=localhost CPUs=2\nPartitionName=all Nodes=ALL Default=YES\n".to_owned(),
        ];
        folder.write("slurm.conf", settings.join("\n"));
        folder.host(&["mkdir", "state", "spool"]);
        folder.host(&["/usr/sbin/mungekey", "--create", "--keyfile", &format!("{root}/key")]);

        let munge = format!(
            "munged -F --key-file={root}/key --socket={root}/munge --pid-file={root}/munge.pid --seed-file={root}/seed"
        );
        cluster.launch(&munge, |it| it.folder.path("munge").exists());
        cluster.launch("slurmctld -D", |_| true);
        cluster.launch("slurmd -D -N localhost", |it| {
            finish(it.command("sinfo").arg("-h")).text().contains("idle")
        });
        cluster
    }

    fn command(&self, program: &str) -> std::process::Command {
        let mut command = self.folder.command(program);
        command.env("SLURM_CONF", self.folder.path("slurm.conf"));
        command
    }

    fn launch(&mut self, line: &str, is_ready: impl Fn(&Self) -> bool) {
        let (program, arguments) = line.split_once(' ').unwrap();
        let log = fs::File::create(self.folder.path(format!("{program}.log"))).unwrap();
        let mut command = self.command(&format!("/usr/sbin/{program}"));
        self.daemons
            .push(command.args(arguments.split(' ')).stdout(Stdio::null()).stderr(log).spawn().unwrap());
        let is_up = (0..600).any(|_| is_ready(self) || (sleep(Duration::from_millis(100)), false).1);
        assert!(is_up, "{}", self.folder.read(&format!("{program}.log")));
    }
}

impl Drop for Cluster {
    /// `timeout` passes the signal on.
    fn drop(&mut self) {
        for mut daemon in self.daemons.drain(..).rev() {
            finish(self.folder.command("sh").args(["-c", &format!("kill {}", daemon.id())]));
            daemon.wait().unwrap();
        }
    }
}

#[test]
fn an_array_with_a_lost_task_gives_the_same_rows() {
    let (project, cluster) = (subjects(), Cluster::start());
    // Once, it kills the task that called it.
    let judge =
        "#!/bin/sh\n[ \"$SLURM_ARRAY_TASK_ID\" = 2 ] && mkdir killed && kill -9 $SLURM_TASK_PID\necho seen";
    fs::set_permissions(project.write("judge", judge), Permissions::from_mode(0o755)).unwrap();
    let run = |results, options: &str| {
        let mut command = command(
            &project,
            results,
            &format!("{options} --classify ./judge --ring user --count 90 -- ./sort it's"),
        );
        finish(command.env("SLURM_CONF", cluster.folder.path("slurm.conf")))
    };
    run("cluster", "--slurm --slurm-tasks 3")
        .success()
        .says("submitted tasks 1-3")
        .says("submitted tasks 2 again");
    run("local", "").success();
    assert_same(&rows(&project.read("cluster")), &rows(&project.read("local")));
    run("refused", "--slurm --sbatch=--partition=none").exited(2).says("sbatch refused the array");
}
