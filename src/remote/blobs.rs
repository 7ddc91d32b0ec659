//! The server's content-addressed store: small blobs go in batches, and large ones as streams.

use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use bazel_remote_apis::google::rpc;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustc_hash::{FxHashMap, FxHashSet};
use tonic::Status;
use tonic::transport::Channel;

use super::api::content_addressable_storage_client::ContentAddressableStorageClient;
use super::api::{self, Digest};
use super::connection::{Connection, in_time, wording};
use super::merkle::{Blob, Blobs, Hasher, digest_of};

/// What a digest and its framing add to a message, at most.
const PER_BLOB: usize = 128;
const CHUNK: u64 = 1 << 20;
const CALLS_AT_A_TIME: usize = 4;

pub struct Store {
    connection: Arc<Connection>,
    /// Whether the server has each blob. Whoever sends one holds its lock, so that the others wait.
    present: Mutex<FxHashMap<String, Arc<tokio::sync::Mutex<bool>>>>,
}

pub fn status_of(status: Option<rpc::Status>) -> Result<(), Status> {
    status
        .filter(|status| status.code != 0)
        .map_or(Ok(()), |status| Err(Status::new(status.code.into(), status.message)))
}

fn failed(status: Status) -> anyhow::Error {
    anyhow!(wording(&status))
}

impl Store {
    pub fn new(connection: Arc<Connection>) -> Store {
        Store { connection, present: Mutex::default() }
    }

    fn client(&self) -> ContentAddressableStorageClient<Channel> {
        ContentAddressableStorageClient::new(self.connection.channel.clone())
    }

    pub fn is_small(&self, digest: &Digest) -> bool {
        usize::try_from(digest.size_bytes).is_ok_and(|size| size + PER_BLOB <= self.connection.largest_batch)
    }

    /// Splits blobs, each of which is small, into batches that the server takes.
    pub fn batches(&self, digests: Vec<Digest>) -> Vec<Vec<Digest>> {
        let (mut batches, mut room) = (Vec::<Vec<Digest>>::new(), 0);
        for digest in digests {
            let size = digest.size_bytes as usize + PER_BLOB;
            if size > room {
                batches.push(Vec::new());
                room = self.connection.largest_batch;
            }
            room -= size;
            batches.last_mut().into_iter().for_each(|batch| batch.push(digest.clone()));
        }
        batches
    }

    /// With `in_doubt`, the server is also asked for those that it has had.
    pub async fn upload(&self, blobs: &Blobs, in_doubt: bool) -> Result<()> {
        let mut claimed = Vec::new();
        // In one order, so that no two wait for each other. Every server has the empty blob.
        for (hash, size) in blobs.keys().filter(|(_, size)| *size > 0) {
            let lock = self
                .present
                .lock()
                .expect("it is held for one lookup")
                .entry(hash.clone())
                .or_default()
                .clone();
            let present = lock.lock_owned().await;
            if in_doubt || !*present {
                claimed.push((Digest { hash: hash.clone(), size_bytes: *size }, present));
            }
        }
        let mut missing = FxHashSet::default();
        for part in claimed.chunks((self.connection.largest_batch / PER_BLOB).max(1)) {
            let request = api::FindMissingBlobsRequest {
                instance_name: self.connection.instance.clone(),
                blob_digests: part.iter().map(|(digest, _)| digest.clone()).collect(),
                ..Default::default()
            };
            let call = || async {
                in_time(self.client().find_missing_blobs(self.connection.request(request.clone()))).await
            };
            missing.extend(
                self.connection
                    .retried(call)
                    .await
                    .map_err(failed)
                    .context("cannot send its inputs")?
                    .into_inner()
                    .missing_blob_digests,
            );
        }
        let (small, large): (Vec<Digest>, _) = claimed
            .iter()
            .map(|(digest, _)| digest.clone())
            .filter(|digest| missing.contains(digest))
            .partition(|digest| self.is_small(digest));
        let calls =
            stream::iter(self.batches(small).into_iter().chain(large.into_iter().map(|digest| vec![digest])));
        let send = |batch: Vec<Digest>| async move {
            let blob = |digest: &Digest| &blobs[&(digest.hash.clone(), digest.size_bytes)];
            match &batch[..] {
                [one] if !self.is_small(one) => self.write(one, blob(one)).await,
                _ => self.write_batch(batch.iter().map(|digest| (digest, blob(digest))).collect()).await,
            }
        };
        calls
            .map(Ok)
            .try_for_each_concurrent(CALLS_AT_A_TIME, send)
            .await
            .context("cannot send its inputs")?;
        claimed.iter_mut().for_each(|(_, present)| **present = true);
        Ok(())
    }

    async fn write_batch(&self, blobs: Vec<(&Digest, &Blob)>) -> Result<()> {
        let entry = |(digest, blob): &(&Digest, &Blob)| {
            Ok(api::batch_update_blobs_request::Request {
                digest: Some(Digest::clone(digest)),
                data: part_of(blob, 0, digest.size_bytes as u64)?,
                compressor: 0,
            })
        };
        let requests = blobs.iter().map(entry).collect::<Result<_>>()?;
        let request = api::BatchUpdateBlobsRequest {
            instance_name: self.connection.instance.clone(),
            requests,
            ..Default::default()
        };
        let call = || async {
            let answer =
                in_time(self.client().batch_update_blobs(self.connection.request(request.clone()))).await?;
            answer.into_inner().responses.into_iter().try_for_each(|response| status_of(response.status))
        };
        self.connection.retried(call).await.map_err(failed)
    }

    fn resource(&self, middle: &str, Digest { hash, size_bytes }: &Digest) -> String {
        crate::label::join(&self.connection.instance, &format!("{middle}blobs/{hash}/{size_bytes}"))
    }

    async fn write(&self, digest: &Digest, blob: &Blob) -> Result<()> {
        let size = digest.size_bytes as u64;
        let call = || async {
            let (name, blob) =
                (self.resource(&format!("uploads/{}/", uuid::Uuid::new_v4()), digest), blob.clone());
            // A file that cannot be read ends the stream early, which the server refuses.
            let chunks = (0..size).step_by(CHUNK as usize).map_while(move |at| {
                let data = part_of(&blob, at, CHUNK.min(size - at)).ok()?;
                let resource_name = if at == 0 { name.clone() } else { String::new() };
                Some(WriteRequest {
                    resource_name,
                    write_offset: at as i64,
                    finish_write: at + CHUNK >= size,
                    data,
                })
            });
            ByteStreamClient::new(self.connection.channel.clone())
                .write(self.connection.request(stream::iter(chunks)))
                .await
        };
        let committed = self.connection.retried(call).await.map_err(failed)?.into_inner().committed_size;
        ensure!(committed == digest.size_bytes, "the server has taken {committed} of {size} bytes");
        Ok(())
    }

    /// Each has been checked against its digest.
    pub async fn read_batch(&self, digests: Vec<Digest>) -> Result<FxHashMap<Digest, Vec<u8>>> {
        let request = api::BatchReadBlobsRequest {
            instance_name: self.connection.instance.clone(),
            digests,
            ..Default::default()
        };
        let call = || async {
            let answer =
                in_time(self.client().batch_read_blobs(self.connection.request(request.clone()))).await?;
            let blob = |response: api::batch_read_blobs_response::Response| {
                status_of(response.status).map(|()| (digest_of(&response.data), response.data))
            };
            answer.into_inner().responses.into_iter().map(blob).collect::<Result<FxHashMap<_, _>, _>>()
        };
        let blobs = self.connection.retried(call).await.map_err(failed)?;
        ensure!(
            request.digests.iter().all(|digest| blobs.contains_key(digest)),
            "a blob does not match its digest"
        );
        Ok(blobs)
    }

    pub async fn read(&self, digest: &Digest, mut file: &std::fs::File) -> Result<()> {
        let call = move || async move {
            file.rewind()?;
            let request = self
                .connection
                .request(ReadRequest { resource_name: self.resource("", digest), ..Default::default() });
            let mut client =
                ByteStreamClient::new(self.connection.channel.clone()).max_decoding_message_size(64 << 20);
            let (mut chunks, mut hasher, mut left) =
                (in_time(client.read(request)).await?.into_inner(), Hasher::default(), digest.size_bytes);
            while left >= 0
                && let Some(chunk) = in_time(chunks.message()).await?
            {
                hasher.update(&chunk.data);
                left -= chunk.data.len() as i64;
                file.write_all(&chunk.data).map_err(|error| Status::data_loss(error.to_string()))?;
            }
            Ok(hasher.finish())
        };
        ensure!(
            self.connection.retried(call).await.map_err(failed)? == *digest,
            "a blob does not match its digest"
        );
        file.rewind()?;
        Ok(())
    }
}

fn part_of(blob: &Blob, at: u64, length: u64) -> Result<Vec<u8>> {
    match blob {
        Blob::Bytes(bytes) => Ok(bytes[at as usize..][..length as usize].to_vec()),
        Blob::File(path) => {
            let mut data = vec![0; length as usize];
            std::fs::File::open(path)
                .and_then(|file| file.read_exact_at(&mut data, at))
                .with_context(|| format!("cannot read {}", path.display()))?;
            Ok(data)
        }
    }
}
