//! The same few operations through each way into the server.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use redis::Commands;
use tenon_client::{Client, Url};

use crate::RESP;
use crate::actor::{PATIENCE, connect};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Tcp,
    Udp,
    Door,
}

pub enum Link {
    Own(Client),
    Door(Box<redis::Connection>),
}

impl Link {
    pub async fn open(url: &Url, way: Way) -> Result<Self> {
        if way != Way::Door {
            return Ok(Self::Own(connect(&Url { is_udp: way == Way::Udp, ..url.clone() }).await?));
        }
        let mut door = redis::Client::open(format!("redis://{RESP}"))?.get_connection()?;
        door.set_read_timeout(Some(PATIENCE))?;
        redis::cmd("AUTH").arg(&url.name).arg(&url.token.0).exec(&mut door)?;
        Ok(Self::Door(door.into()))
    }

    pub async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(match self {
            Self::Own(client) => client.get(key).await?,
            Self::Door(door) => door.get(key)?,
        })
    }

    pub async fn put(&mut self, key: &str, value: &[u8], until_ms: Option<u64>) -> Result<()> {
        match (self, until_ms) {
            (Self::Own(client), None) => _ = client.put(key, value).await?,
            (Self::Own(client), Some(ms)) => {
                client.put_expiring(key, value, UNIX_EPOCH + Duration::from_millis(ms)).await?;
            }
            (Self::Door(door), _) => {
                let expiry = until_ms.map(|ms| ("PXAT", ms));
                redis::cmd("SET").arg(key).arg(value).arg(expiry).exec(&mut **door)?;
            }
        }
        Ok(())
    }

    pub async fn delete(&mut self, key: &str) -> Result<()> {
        match self {
            Self::Own(client) => _ = client.delete(key).await?,
            Self::Door(door) => door.del::<_, ()>(key)?,
        }
        Ok(())
    }

    pub async fn scan_keys(&mut self) -> Result<Vec<Vec<u8>>> {
        match self {
            Self::Own(client) => {
                let (mut scan, mut keys) = (client.scan_keys(), Vec::new());
                while let Some(key) = scan.next().await? {
                    keys.push(key);
                }
                Ok(keys)
            }
            Self::Door(door) => Ok(door.scan()?.collect::<Result<_, _>>()?),
        }
    }
}
