//! The `multicam` example, as a user runs it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::servers::{free_port, signal};
use crate::support::*;
use crate::urisrc::mjpeg_file;

trials! {
    #![Timed]
    EachBackend if has_element("rtspsrc") => [it_reads_a_typed_list_and_ends_on_ctrl_c],
    Nothing => [it_ends_with_its_files_and_says_where_a_list_is_wrong],
}

fn it_reads_a_typed_list_and_ends_on_ctrl_c(_: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let (clip, list, port) =
        (mjpeg_file(folder.path()), folder.path().join("cameras.txt"), free_port());
    let text = format!(
        "\u{feff}# The site\r\n\r\n  {clip}\t# the yard\r\nrtsp://admin:hunter#2@127.0.0.1:{port}/live \r\n"
    );
    std::fs::write(&list, text).unwrap();
    let mut command = Command::new(example("multicam"));
    let mut child =
        command.arg("--loop").arg(list).arg(&clip).stdout(Stdio::piped()).spawn().unwrap();

    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut table = || -> Vec<Vec<String>> {
        let rows: Vec<_> =
            lines.by_ref().skip_while(|line| !line.starts_with("camera")).skip(1).take(3).collect();
        assert!(!rows.concat().contains("hunter"), "{rows:?}");
        rows.iter().map(|row| row.split_whitespace().map(String::from).collect()).collect()
    };
    let is_flowing =
        |row: &Vec<String>| row[4] == "playing" && row[2].parse::<f64>().unwrap() > 0.0;
    let rows =
        (0..20).map(|_| table()).find(|rows| is_flowing(&rows[0]) && is_flowing(&rows[2])).unwrap();
    assert_eq!((&*rows[1][2], &rows[1][5]), ("0.0", &format!("rtsp://127.0.0.1:{port}/live")));
    let gpus = match cuda::gpu_count() {
        0 => ["-", "-"],
        1 => ["0", "0"],
        _ => ["0", "1"],
    };
    assert_eq!([&rows[0][1], &rows[1][1]], gpus);

    signal(&child, "INT");
    lines.for_each(drop);
    assert!(child.wait().unwrap().success());
}

fn it_ends_with_its_files_and_says_where_a_list_is_wrong(_: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let (clip, list) = (mjpeg_file(folder.path()), folder.path().join("list"));
    let run = |bytes: &[u8]| {
        std::fs::write(&list, bytes).unwrap();
        let output = Command::new(example("multicam")).arg(&list).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let in_utf16: Vec<_> =
        format!("\u{feff}{clip}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, status, text) in [
        (in_utf16, 0, "ended"),
        (
            format!("{clip}\n\nrtsp:/typo\n").into(),
            1,
            "list, line 3: Impossible properties: uri is malformed",
        ),
        (b"# nothing\n".into(), 1, "no camera was given"),
        (vec![b'#'; 2 << 20], 1, "at most 1 MiB"),
    ] {
        let (code, output) = run(&bytes);
        assert!(code == Some(status) && output.contains(text), "{code:?}: {output}");
    }
}
