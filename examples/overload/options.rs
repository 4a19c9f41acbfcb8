//! The words on the command line.

use seawall::BoxError;

#[derive(Clone, Copy, Default)]
pub enum Handler {
    #[default]
    Pool,
    Threads,
    Inline,
}

#[derive(Default)]
pub struct Options {
    pub handler: Handler,
    pub times: u32,
    pub seconds: u32,
    pub cold: bool,
    pub critical: bool,
    pub bare: bool,
    pub adaptive: bool,
    pub pin: bool,
}

impl Options {
    pub fn parse(words: &[String]) -> Result<Self, BoxError> {
        let mut options = Self { times: 3, seconds: 30, ..Self::default() };
        for word in words {
            let number = |unit| word.strip_suffix(unit)?.parse().ok().filter(|number| (1..=1000).contains(number));
            match (word.as_str(), number('x'), number('s')) {
                ("pool", ..) => options.handler = Handler::Pool,
                ("threads", ..) => options.handler = Handler::Threads,
                ("inline", ..) => options.handler = Handler::Inline,
                ("cold", ..) => options.cold = true,
                ("critical", ..) => options.critical = true,
                ("bare", ..) => options.bare = true,
                ("adaptive", ..) => options.adaptive = true,
                ("pin", ..) => options.pin = true,
                (_, Some(times), _) => options.times = times,
                (_, _, Some(seconds)) => options.seconds = seconds,
                _ => return Err(format!("{word:?} is not one of the words in examples/overload/main.rs").into()),
            }
        }
        Ok(options)
    }
}
