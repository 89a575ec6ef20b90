//! Follows each guide in `docs/guides` to the letter.

use std::path::Path;
use std::{env, fs};

use crate::support::{Output, Project, RINGCOV, finish};

/// A block that comes after "`NAME`:" is that file. The others are commands, which must succeed.
fn follow(guide: &str) -> (Project, Output) {
    let project = Project::new();
    let text =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/guides").join(guide)).unwrap();
    let mut script = String::new();
    for [prose, block] in text.split("```").collect::<Vec<_>>().as_chunks().0 {
        let (_language, content) = block.split_once('\n').unwrap();
        match prose.trim_end().strip_suffix("`:").and_then(|prose| prose.rsplit('`').next()) {
            Some(name) => drop(project.write(name, content)),
            None => script += content,
        }
    }
    let output = shell(&project, &script).success();
    (project, output)
}

/// Runs a script as a reader would, with ringcov on the path and none of this build's settings.
fn shell(project: &Project, script: &str) -> Output {
    let path = format!("{}:{}", Path::new(RINGCOV).parent().unwrap().display(), env::var("PATH").unwrap());
    let mut command = project.command("sh");
    command.args(["-e", "-c", script]).env("PATH", path).env("CARGO_TARGET_DIR", "target");
    for name in ["MAKEFLAGS", "RUSTFLAGS", "RUSTC_WRAPPER"] {
        command.env_remove(name);
    }
    finish(command.env("CARGO_PROFILE_TEST_DEBUG", "true"))
}

#[test]
fn a_kernel_modules_tests() {
    let (project, output) = follow("kernel-module.md");
    let rows = output.text();
    assert!(rows.contains("refuses-odd") && !rows.contains("takes-even"), "{rows}");
    assert!(project.path("coverage/index.html").exists());
    let lines = &project.lcov(&["--module", "even.ko", "--offline"])[&project.path("even.c")].lines;
    assert_eq!([9, 12, 15].map(|line| lines[&line]), [2, 1, 1]);
}

#[test]
fn cargo_test_with_ringcov_as_the_runner() {
    let (project, output) = follow("cargo-test.md");
    assert!(output.text().contains("test four_is_even ... ok"), "{}", output.text());
    let lcov = project.read("lcov.info");
    assert_eq!(lcov.matches("SF:").count(), 1, "{lcov}");
    assert!(lcov.contains("\nDA:3,1\n") && lcov.contains("\nDA:5,0\n"), "{lcov}");
}

#[test]
fn a_ci_job_with_a_threshold() {
    let (project, _) = follow("ci.md");
    shell(&project, "rm lcov.info; sh coverage.sh 90").exited(1);
    assert!(project.read("lcov.info").contains("\nDA:6,0\n"));
}

#[test]
fn three_fault_campaigns() {
    let (project, output) = follow("campaigns.md");
    let summary = |name| serde_json::from_str::<serde_json::Value>(&project.read(name)).unwrap();
    let [plain, hardened] = ["sum1.json", "sum3.json"].map(summary);
    let number = |summary: &serde_json::Value, field| summary["failures"][field].as_f64().unwrap();
    assert!(
        (0.4..0.6).contains(&number(&plain, "share")) && number(&hardened, "share") < 0.01,
        "{plain} {hardened}"
    );
    assert!(number(&hardened, "faults_high") < number(&plain, "faults_low"));

    let text = output.text();
    assert!(
        text.contains(" flips fail at ") && text.contains("exit status 1") && text.contains("fs/pipe.c"),
        "{text}"
    );
    let sweep = project.read("sweep.jsonl");
    assert!(
        sweep.lines().count() >= 4 && sweep.lines().all(|row| row.contains(r#""outcome":"failed""#)),
        "{sweep}"
    );
}
