//! Runs a site until a signal ends it.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{block_in_place, spawn_blocking};

use crate::cluster::{self, Cluster};
use crate::log::log;
use crate::site::Source;
use crate::state::{Command, State};
use crate::supervisor::Supervisor;
use crate::{http, outputs, video};

/// How long a pod waits for others to take its cameras.
const HANDOVER: Duration = Duration::from_secs(20);
/// From then on: until the clips are finished, until all is stored, and until receivers have it.
const DEADLINES: [Duration; 3] =
    [Duration::from_secs(7), Duration::from_secs(8), Duration::from_millis(8500)];

async fn wait_until(deadline: Instant, is_done: impl Fn() -> bool) {
    while !is_done() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn run(mut source: Source, cluster: &cluster::Options) -> Result<()> {
    let [mut hangup, mut terminate, mut interrupt] = [
        signal(SignalKind::hangup())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    ];
    let site = source.load()?;
    let listener = tokio::net::TcpListener::bind(site.http.listen).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on {}; --listen names another address", site.http.listen)
    })?;
    let (address, count) = (listener.local_addr()?, site.cameras.len());
    let cluster = Cluster::new(cluster, address.port())?;
    ensure!(
        cluster.is_none() || site.http.token.is_some(),
        "pods know one another by a token: set CUDAVISION_TOKEN"
    );
    let (state, commands) = State::open(site, cluster)?;
    #[expect(deprecated, reason = "the other provider is a large C library to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    outputs::start(state.clone())?;
    state.cluster.iter().try_for_each(|it| it.start(state.clone()))?;
    tokio::spawn(axum::serve(listener, http::router(state.clone())).into_future());

    let (gpus, _) = video::gpus()?;
    log!("Cameras: {count}. GPUs: {}. Storage: {}", gpus.len(), state.store.folder.display());
    let _ = writeln!(std::io::stdout(), "The page is at http://{address}/");
    let has_file = source.is_file();
    let supervisor = Supervisor::new(source, state.clone(), &gpus);
    let mut supervisor = spawn_blocking(move || supervisor.run(&commands));
    loop {
        tokio::select! {
            // With no file to read again, it means that the terminal has closed.
            _ = hangup.recv() => if has_file { state.send(Command::Reload) } else { break },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = &mut supervisor => bail!("the cameras' supervisor has failed"),
        }
    }

    if let Some(cluster) = &state.cluster {
        let _ = tokio::time::timeout(HANDOVER, cluster.leave()).await;
    }
    let [finished, stored, sent] = DEADLINES.map(|it| Instant::now() + it);
    state.send(Command::Stop);
    if let Ok(Ok(groups)) = tokio::time::timeout_at(finished.into(), supervisor).await {
        wait_until(finished, || groups.iter().all(|it| it.is_finished())).await;
    }
    block_in_place(|| {
        state.journal.flush(stored);
        state.archivist.flush(stored);
    });
    let brief = sent.min(Instant::now() + Duration::from_secs(1));
    wait_until(brief, || state.store.backlog().values().all(|&it| it == 0)).await;
    for (receiver, count) in state.store.backlog().into_iter().filter(|it| it.1 > 0) {
        log!("The receiver {receiver} gets its last {count} events after the next start");
    }
    // If the disk hangs, some events are sent again after the next start.
    let _ = tokio::time::timeout(
        Duration::from_millis(500),
        spawn_blocking(move || state.store.save_cursors()),
    )
    .await;
    Ok(())
}
