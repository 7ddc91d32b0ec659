//! A child process that forks commands on request, each of which becomes a child of this process.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::Pid;
use serde_json::json;

pub struct Zygote {
    pub pid: Pid,
    socket: UnixStream,
}

/// Sends `bytes`, and with them copies of `fds`.
pub fn send_fds(socket: &UnixStream, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<()> {
    let mut space = vec![MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(fds.len()))];
    let mut buffer = SendAncillaryBuffer::new(&mut space);
    buffer.push(SendAncillaryMessage::ScmRights(fds));
    Ok(sendmsg(socket, &[IoSlice::new(bytes)], &mut buffer, SendFlags::NOSIGNAL).map(drop)?)
}

impl Zygote {
    /// `fd` is a socket that this process was started with.
    pub fn inherit(fd: RawFd, pid: i32) -> io::Result<Zygote> {
        let pid = Pid::from_raw(pid.max(0)).filter(|_| fd > 2).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the server opened it for this purpose, and nothing else here knows its number.
        let socket = unsafe { UnixStream::from_raw_fd(fd) };
        rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
        Ok(Zygote { pid, socket })
    }

    /// Starts the interpreter's `command` as the leader of a new group. It keeps `inherited` open,
    /// and writes to the file `note` if it finds that it cannot stand for a new process.
    pub fn fork(
        &mut self,
        command: &Command,
        output: BorrowedFd,
        inherited: &[File],
        note: &Path,
    ) -> io::Result<Pid> {
        let text =
            |text: &std::ffi::OsStr| text.to_str().map(str::to_owned).ok_or(io::ErrorKind::InvalidData);
        let env = command.get_envs().map(|(name, value)| Ok((text(name)?, value.map(text).transpose()?)));
        let env = env.collect::<io::Result<BTreeMap<_, _>>>()?;
        let args = command.get_args().map(text).collect::<Result<Vec<_>, _>>()?;
        let cwd = command.get_current_dir().map(|folder| text(folder.as_os_str())).transpose()?;
        let request =
            json!({"args": args, "env": env, "cwd": cwd, "note": text(note.as_os_str())?}).to_string();
        let fds: Vec<BorrowedFd> = [output].into_iter().chain(inherited.iter().map(File::as_fd)).collect();
        send_fds(&self.socket, &(request.len() as u32).to_ne_bytes(), &fds)?;
        self.socket.write_all(request.as_bytes())?;
        // The id, and one more byte once the process has been adopted.
        let mut answer = [0; 5];
        let mut read = self.socket.read(&mut answer)?;
        // A lone byte means that the second fork has failed.
        if read == 4 {
            self.socket.read_exact(&mut answer[4..])?;
            read += 1;
        }
        let [a, b, c, d, _] = answer;
        Pid::from_raw(i32::from_ne_bytes([a, b, c, d]))
            .filter(|_| read == 5)
            .ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}
