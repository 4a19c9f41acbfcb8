use crate::settings::codec::Flag;
use crate::settings::section;

section! {
    /// Settings for a [`FallbackLayer`](super::FallbackLayer). The fallback itself is given in code.
    pub struct FallbackConfig => FallbackSettings {
        /// Whether the fallback that the program gave is used. Default: true.
        enabled: bool as Flag = true,
    }
}
