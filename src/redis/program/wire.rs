//! Writes values as the script reads them. `script/mod.rs` has the layout.

/// Bytes on their way to the script.
#[derive(Default)]
pub(in crate::redis) struct WireWriter(Vec<u8>);

impl WireWriter {
    pub(in crate::redis) fn byte(&mut self, byte: u8) {
        self.0.push(byte);
    }

    pub(in crate::redis) fn flag(&mut self, is_set: bool) {
        self.0.push(is_set.into());
    }

    pub(in crate::redis) fn number(&mut self, number: f64) {
        self.0.extend(number.to_be_bytes());
    }

    pub(in crate::redis) fn name(&mut self, name: &str) {
        self.0.extend(name.as_bytes());
        self.0.push(0);
    }

    pub(in crate::redis) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}
