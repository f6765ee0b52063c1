//! What `CREATE`, `REGISTER`, `APPLY` and `CLONE` ask for, and the record that follows from it.

use super::record::{LONGEST_NAME, Record, is_token};
use super::registry;
use super::secret::{Given, Hash, random_token};
use super::tenant_settings::Settings;
use crate::commands::Reader;
use crate::error::{Error, Result, error};

#[derive(Default)]
pub struct Order {
    pub name: Option<String>,
    pub app_id: Option<String>,
    pub secret: Option<Given>,
    pub adopt: bool,
    pub settings: Settings,
}

impl Order {
    pub fn read(mut args: Reader) -> Result<Self> {
        let (mut order, mut names_shared) = (Self::default(), false);
        while let Some(option) = args.option() {
            names_shared |= option == "SHARED";
            match option.as_str() {
                "NAME" => order.name = Some(read_name(&mut args)?),
                "ADOPT" => order.adopt = true,
                "SECRET" | "HASH" => Given::read(&mut order.secret, &option, &mut args)?,
                "APPID" => {
                    let app_id = Some(args.text("APPID")?).filter(|app_id| is_token(app_id.as_bytes()));
                    let app_id =
                        app_id.ok_or(Error::fixed("ERR APPID must be 1 to 64 of A-Z a-z 0-9 _ . @ -"))?;
                    order.app_id = Some(app_id.to_owned());
                }
                _ => order.settings.read(&option, &mut args)?,
            }
        }
        // Whoever wrote the adopted keys is likely to go on writing them.
        order.settings.limits.shared |= order.adopt && !names_shared;
        Ok(order)
    }

    /// The next holder of `id`.
    pub fn record(&self, id: &str, secret: Hash) -> Result<Record> {
        let before = registry::find(id.as_bytes());
        let mut record = Record::new(id, secret, before.as_deref());
        record.app_id = self.app_id.clone().map_or_else(|| random_token::<8>("app_"), Ok)?;
        record.name = self.name.clone().unwrap_or_else(|| id.to_owned());
        record.settings.value = self.settings;
        if self.adopt {
            record.keys_from = before.map_or(0, |before| before.keys_from);
        }
        registry::check_unique(&record).map(|()| record)
    }
}

pub fn read_name(args: &mut Reader) -> Result<String> {
    let name = args.text("the name")?;
    if (1..=LONGEST_NAME).contains(&name.len()) {
        Ok(name.to_owned())
    } else {
        Err(error!("ERR the name must be 1 to {LONGEST_NAME} bytes long"))
    }
}
