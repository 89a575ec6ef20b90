//! The host's files in a guest. The same commands on the host say what is right.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::{ON_9P, Project, RINGCOV, default_kernel};

/// Prints everything about the working directory's content that two copies of it have in common.
const DESCRIBE: &str =
    "find . -mindepth 1 \\( -type d -printf '%p/ %m\\n' -o -printf '%p %y %m %n %s %l\\n' \\) | sort
                        find . -type f -exec cksum {} + | sort";

fn describe(project: &Project, directory: &str) -> String {
    project.host(&["sh", "-c", &format!("cd {directory}; {DESCRIBE}")])
}

/// Runs a script in three equal directories: on the host, in the guest alone, and written through.
fn compare_with_the_host(project: &Project, prepare: &str, script: &str) {
    for directory in ["native", "layer", "writable"] {
        project.host(&["sh", "-ec", &format!("mkdir {directory}; cd {directory}; {prepare}")]);
    }
    let before = describe(project, "layer");
    let in_directory = |directory| format!("(set -e; umask 022; cd {directory}; {script}; {DESCRIBE})");
    let expected = project.host(&["sh", "-c", &in_directory("native")]);

    let both = format!("{} && {}", in_directory("layer"), in_directory("writable"));
    let output = project.sh(&["--write", "writable"], &both).success();

    assert_eq!((output.text(), output.stderr), (expected.repeat(2), String::new()));
    assert_eq!(describe(project, "layer"), before);
    assert_eq!(describe(project, "writable"), describe(project, "native"));
}

#[test]
fn system_calls_do_what_they_do_on_the_host() {
    let project = Project::new();
    project.compile("files/system_calls.c", &[]);
    compare_with_the_host(&project, "seq 5000 >given", "../system_calls");
}

#[test]
fn so_do_those_that_9p_has() {
    let project = Project::on_9p();
    project.compile("files/system_calls.c", &["-DONLY_9P"]);
    compare_with_the_host(&project, "seq 5000 >given", "../system_calls");
}

#[test]
fn everyday_tools_do_what_they_do_on_the_host() {
    [Project::new(), Project::on_9p()].iter().for_each(compare_everyday_tools);
}

fn compare_everyday_tools(project: &Project) {
    compare_with_the_host(
        project,
        "mkdir -p src/deep old; seq 9999 >src/numbers; echo a >src/deep/a; ln src/deep/a src/b; ln -s b src/link
         echo b >old/b; printf c >\"$(printf 'odd \\377\\n name')\"",
        "cp -a src copy; tar cf - src | tar xf - -C old; sed -i s/1/one/ src/numbers; echo more >>src/link
         mv old renamed; rm -r renamed/src/deep; mkdir old; chmod 600 odd*
         made=$(mktemp -d); echo x >$made/file; mv $made/file moved-in; mv copy $made; mv $made/copy back
         sqlite3 data.db 'pragma journal_mode=wal; create table t(x); insert into t values (7); select * from t'
         rm data.db; touch -d 2001-02-03 src/b; stat -c %Y src/deep/a",
    );
}

#[test]
fn nothing_outside_a_writable_directory_changes() {
    write_around_the_edge(Project::new(), &[]);
    write_around_the_edge(Project::on_9p(), &ON_9P);
}

fn write_around_the_edge(project: Project, options: &[&str]) {
    project.host(&["sh", "-ec", "mkdir out kept; echo old >kept/a; echo old >kept/b; ln kept/b out/b"]);
    let before = describe(&project, "kept");
    let script = "set -e; cd out; echo new >../kept/a; ln -s ../kept up; echo new >up/c; echo new >>b
                  chmod 700 up up/a; mv up/a a; ln up/c c 2>/dev/null || echo refused; rm -r ../kept";

    let output = project
        .ringcov(&[&["run"], options, &["--write", "out", "--", "sh", "-c", script]].concat())
        .success();

    assert_eq!(output.says("discarded writes to").text(), "refused\n");
    assert_eq!(describe(&project, "kept"), before.replace("./b f 644 2", "./b f 644 1"));
    assert_eq!([project.read("out/a"), project.read("out/b")], ["new\n", "old\nnew\n"]);
}

#[test]
fn a_write_is_on_the_host_before_a_limit_ends_the_run() {
    for project in [Project::new(), Project::on_9p()] {
        let script = "umask 222; exec 3>log; echo kept >&3; sleep 100";
        project.sh(&["--write", ".", "--guest-timeout", "10s"], script).exited(124);
        assert_eq!(project.read("log"), "kept\n");
        assert_eq!(project.path("log").metadata().unwrap().mode() & 0o777, 0o444);
    }
}

#[test]
fn the_second_run_sees_no_trace_of_the_first() {
    let project = Project::new();
    project.write("file", "read, which changes its access time");
    let script = "ls -lais --full-time .; stat . file; stat -f .; cat file";
    let run = || project.sh(&["--clock", "2040-01-01", "--summary", "summary.json"], script).success().text();
    let first = run();
    assert!(first.contains("file") && !first.contains(".ringcov"), "{first}");
    assert_eq!(run(), first);
}

#[test]
fn a_large_tree_takes_few_descriptors() {
    let project = Project::new();
    for index in 0..1000 {
        project.write(&format!("tree/{}/{index}", index % 100), index.to_string());
    }
    let script = "find tree -type f | sort | xargs cat | cksum";
    let expected = project.host(&["sh", "-c", script]);
    let limited = ["prlimit", "--nofile=256", RINGCOV, "run", "--quiet", "--write", "tree", "--", "sh", "-c"];
    assert_eq!(project.host(&[&limited[..], &[&format!("{script}; rm -r tree/*")]].concat()), expected);
    assert_eq!(fs::read_dir(project.path("tree")).unwrap().count(), 0);
}

/// A test run by root does this as `nobody`, with copies of what root's home may hide.
#[test]
fn the_guests_root_has_only_the_callers_rights_on_the_host() {
    let project = Project::new();
    project.run(&[], &["true"]).success();
    project.write(
        "guest",
        "cat unreadable; ls shut; echo changed >out/read-only
         set -e; echo 'in the guest' >/etc/passwd; cat /etc/passwd; echo replaced >unreadable; cat unreadable
         cd out; umask 777; mkdir made; echo first >made/file; echo second >>made/file; chmod 500 made
         chmod 400 made/file",
    );
    let become_user = match project.path("guest").metadata().unwrap().uid() {
        0 => "chown -R 65534:65534 . && setpriv --reuid 65534 --regid 65534 --clear-groups",
        _ => "",
    };
    let script = format!(
        "set -e; mkdir -p out shut cache kernel/lib; cp {RINGCOV} .; package={:?}
         cp -r \"$package/boot\" kernel; cp -r \"$package/lib/modules\" kernel/lib
         echo old | tee unreadable >out/read-only; chmod 0 unreadable shut; chmod 444 out/read-only
         export XDG_CACHE_HOME=$PWD/cache PATH=/usr/bin:/bin LC_ALL=C
         {become_user} ./ringcov run --quiet --write out --kernel kernel/boot/vmlinuz-* -- sh guest 2>&1
         stat -c %a out/made out/made/file; cat out/read-only out/made/file; chmod 700 shut out/made",
        default_kernel().parent().unwrap().parent().unwrap(),
    );

    let text = project.host(&["sh", "-c", &script]);

    let lines: Vec<_> = text.lines().collect();
    assert!(lines[..3].iter().all(|line| line.ends_with("Permission denied")), "{text}");
    assert_eq!(lines[3..], ["in the guest", "replaced", "500", "400", "old", "first", "second"]);
}
