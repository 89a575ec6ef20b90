//! Lines and functions from each kind of debug info, through real runs. `reports/tests/coverage` has
//! the finer cases, which need no guest.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use crate::support::{Project, RINGCOV, SourceCounts, finish};

const BUILD: &str = "-nostdlib -static -Wl,--build-id start.S main.c weigh.c";

/// A project with the sources of `tests/programs/symbols`, after `script` has run in it.
fn project(script: &str) -> Project {
    let project = Project::new();
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/symbols/.");
    project.host(&["cp", "-r", sources, "."]);
    project.host(&["sh", "-ec", script]);
    project
}

/// Compares a report with the `// runs N` comments in `sources`.
#[track_caller]
fn check(project: &Project, options: &[&str], sources: &[&str]) {
    let report = project.lcov(options);
    for source in sources {
        let counts = report.get(&project.path(source)).unwrap_or_else(|| panic!("{options:?}: no {source}"));
        let mut checked = 0;
        for (line, text) in (1..).zip(project.read(source).lines()) {
            if let Some((_, mark)) = text.split_once("// runs ") {
                let expected = mark.split(' ').next().unwrap().parse().unwrap();
                assert_eq!(counts.lines.get(&line), Some(&expected), "{options:?}: {source}:{line}");
                checked += 1;
            }
        }
        assert!(checked > 0, "{source}");
    }
}

const C_SOURCES: [&str; 4] = ["start.S", "main.c", "weigh.c", "include/tally.h"];

#[test]
fn each_kind_of_debug_info_gives_the_same_lines() {
    let project = project(&format!(
        "mkdir bin
        gcc -O0 -gdwarf-4 -o bin/gcc-4 {BUILD}
        gcc -O2 -gdwarf-5 -o bin/gcc-5 {BUILD}
        clang -O2 -gdwarf-5 -o bin/clang-5 {BUILD}
        gcc -O2 -g -flto -o bin/lto {BUILD}
        gcc -g -Wl,--gc-sections -o bin/discarded {BUILD} dropped.c
        gcc -g -gz -o bin/zlib {BUILD}
        gcc -g -O1 -o zstd {BUILD}; objcopy --compress-debug-sections=zstd zstd bin/zstd
        gcc -O2 -g -gsplit-dwarf -dumpdir split- -o bin/split {BUILD}
        gcc -O2 -gdwarf-4 -gsplit-dwarf -dumpdir packed- -o bin/packed {BUILD}
        dwp -o bin/packed.dwp packed-main.dwo packed-weigh.dwo; rm packed-main.dwo packed-weigh.dwo
        gcc -O3 -g -o bin/dwz {BUILD}; cp bin/dwz twin; dwz -m \"$PWD/shared.debug\" bin/dwz twin
        gcc -Og -g -o bin/linked {BUILD}; objcopy --only-keep-debug bin/linked bin/symbols
        objcopy --strip-all --add-gnu-debuglink=bin/symbols bin/linked; chmod -x bin/symbols bin/*.dwp
        gcc -Os -g -o bin/apart {BUILD}; install -D bin/apart debug/any/name; strip bin/apart
        gcc -g -fdebug-prefix-map=\"$PWD\"=/build/one -o bin/moved {BUILD}
        g++ -g -fno-exceptions -nostdlib -static -o bin/classes start.S classes.cc other.cc
        rustc -g -o bin/traits traits.rs"
    ));
    project.sh(&[], "for program in bin/*; do [ ! -x $program ] || $program || exit; done").success();

    for name in ["gcc-4", "gcc-5", "clang-5", "lto", "discarded", "zlib", "zstd", "dwz", "linked"] {
        check(&project, &["--module", &format!("./bin/{name}")], &C_SOURCES);
    }
    for name in ["./bin/split", "./bin/packed"] {
        check(&project, &["--module", name], &C_SOURCES[1..]);
    }
    check(&project, &["--module", "./bin/apart", "--debug-dir", "debug"], &C_SOURCES);
    check(&project, &["--module", "./bin/moved", "--path-map", "/build/one=."], &C_SOURCES);
    check(&project, &["--module", "./bin/moved", "--source-dir", "."], &C_SOURCES);
    check(&project, &["--module", "./bin/classes"], &["classes.cc", "other.cc", "include/larger.h"]);
    check(&project, &["--module", "./bin/traits"], &["traits.rs"]);
    project.host(&["genhtml", "--quiet", "--branch-coverage", "-o", "html", "lcov.info"]);

    for (module, typed, shown, count) in [
        ("./bin/gcc-5", "balance", "weigh", 10),
        ("./bin/classes", "larger<int>", "int larger<int>(int, int)", 4),
        ("./bin/traits", "weight", "<traits::Stone as traits::Weigh>::weight", 7),
    ] {
        let rows = project.rows(&["profile", "--by", "function", "--module", module, "--function", typed]);
        assert_eq!((rows.len(), &rows[0]["function"], &rows[0]["count"]), (1, &shown.into(), &count.into()));
    }

    // A bad file is named, and the rest of the report is written.
    let both = ["report", "--lcov", "lcov.info", "--module", "./bin/linked", "--module", "./bin/classes"];
    for (script, cause) in
        [("truncate -s 2000 bin/symbols", "truncated"), ("cp twin bin/symbols", "build id")]
    {
        project.host(&["sh", "-c", script]);
        project.ringcov(&both).success().says("bin/symbols is not used").says(cause);
        assert!(
            project.read("lcov.info").contains("classes.cc")
                && !project.read("lcov.info").contains("weigh.c")
        );
    }
}

#[test]
fn debug_info_comes_from_a_debuginfod_server_and_stays_in_the_cache() {
    let project = project(&format!("gcc -g -o whole {BUILD}; strip -o prog whole"));
    project.run(&[], &["./prog"]).success();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let body = fs::read(project.path("whole")).unwrap();
    // It answers once.
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .for_each(drop);
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        stream.write_all(&body).unwrap();
    });
    let lines = |options: &[&str]| {
        let mut command = project.command(RINGCOV);
        command.args(["profile", "--by", "line", "--module", "./prog"]).args(options);
        finish(command.env("DEBUGINFOD_URLS", &url).env("XDG_CACHE_HOME", project.path("cache"))).success()
    };
    assert!(!lines(&["--offline"]).says("No debug info").text().contains("weigh.c"));
    assert!(lines(&[]).text().contains("weigh.c"));
    assert!(lines(&["--offline"]).text().contains("weigh.c"));
}

#[test]
fn the_c_library_and_the_kernel_have_lines_from_their_debug_packages() {
    let project = Project::new();
    let program = project.compile("symbols/calls.c", &[]);
    project.run(&[], &[&program]).success();
    let report = project.lcov(&["--process", "calls"]);
    let file = |name: &str| -> &SourceCounts {
        report.iter().find(|(path, _)| path.ends_with(name)).unwrap_or_else(|| panic!("no {name}")).1
    };
    assert_eq!(file("stdlib/l64a.c").functions["l64a"], 77);
    assert!(file("stdlib/l64a.c").lines.values().any(|&count| count == 77));
    assert!(file("stdlib/a64l.c").lines.values().all(|&count| count == 0));

    // Its first instruction is patched at boot.
    let kernel = file("kernel/sys.c");
    assert_eq!(kernel.functions["__do_sys_getppid"], 77);
    assert_eq!(kernel.functions["__do_sys_sethostname"], 0);
    let path = report.keys().find(|path| path.ends_with("kernel/sys.c")).unwrap();
    let source = fs::read_to_string(path).unwrap();
    let body = (1..).zip(source.lines()).skip_while(|(_, text)| *text != "SYSCALL_DEFINE0(getppid)");
    let body = body.take_while(|(_, text)| *text != "}");
    let counts: Vec<_> = body.filter_map(|(line, _)| kernel.lines.get(&line)).collect();
    assert!(counts.len() >= 4 && counts.iter().all(|&&count| count == 77), "{counts:?}");
}

#[test]
fn lua_has_the_hit_and_missed_lines_that_gcov_finds() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/compare-gcov");
    let said = Project::new().host(&[script, RINGCOV, "lua", "-O0"]);
    let totals: Vec<u64> =
        said.lines().last().unwrap().split(' ').filter_map(|word| word.parse().ok()).collect();
    assert!(totals[1] > 10_000 && totals[0] * 1000 >= totals[1] * 999, "{said}");
}
