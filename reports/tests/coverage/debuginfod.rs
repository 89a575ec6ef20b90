//! Downloads from a server of the test's own, on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::finding::{build_id, stripped};
use crate::support::{assert_warns, has_lines};

/// Answers every request with `status` and `body`. Returns its URL, and the requests as they come.
fn serve(status: &'static str, body: Vec<u8>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (requests, received) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let _ = requests.send(head[0].clone());
            if !status.is_empty() {
                let _ = write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
                let _ = stream.write_all(&body);
            }
        }
    });
    (url, received)
}

#[test]
fn a_file_is_downloaded_once_from_the_first_server_that_has_it() {
    let mut build = stripped("");
    let (without, _) = serve("404 Not Found", Vec::new());
    let (with, requests) = serve("200 OK", fs::read(build.root.join("kept")).unwrap());
    build.options.debuginfod_urls = format!("{without} {with}");
    build.options.cache_dir = Some(build.root.join("cache"));

    build.options.offline = true;
    assert!(!has_lines(&build.symbols()));
    assert_eq!(requests.try_iter().count(), 0);

    for offline in [false, false, true] {
        build.options.offline = offline;
        let symbols = build.symbols();
        assert!(has_lines(&symbols) && symbols.warnings.is_empty(), "{:?}", symbols.warnings);
    }
    let expected = format!("GET /buildid/{}/debuginfo HTTP/1.1", build_id(&build));
    assert_eq!(requests.try_iter().collect::<Vec<_>>(), [expected]);
}

#[test]
fn a_bad_answer_is_named_and_not_kept() {
    let mut build = stripped("");
    build.options.cache_dir = Some(build.root.join("cache"));
    let [kept, foreign] = ["kept", "foreign"].map(|name| fs::read(build.root.join(name)).unwrap());
    for (status, body, cause) in [
        ("200 OK", foreign, "build id"),
        ("200 OK", kept[..3000].to_vec(), "truncated"),
        ("200 OK", b"<html>".to_vec(), "not an ELF file"),
        ("503 Busy", Vec::new(), "503"),
    ] {
        (build.options.debuginfod_urls, _) = serve(status, body);
        let symbols = build.symbols();
        assert_warns(&symbols, &[&build.options.debuginfod_urls, cause]);
        assert!(!has_lines(&symbols));
        assert_eq!(build.sh("find cache -type f"), "");
    }
}

#[test]
fn a_server_that_does_not_answer_is_asked_once() {
    let mut build = stripped("");
    let (url, requests) = serve("", Vec::new());
    build.options.debuginfod_urls.clone_from(&url);
    build.options.cache_dir = Some(build.root.join("cache"));
    assert_warns(&build.symbols(), &[&url, "DEBUGINFOD_URLS"]);
    assert!(build.symbols().advice.is_some());
    assert_eq!(requests.try_iter().count(), 1);
}
