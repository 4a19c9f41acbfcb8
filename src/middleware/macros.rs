//! The methods that every layer and service has.

/// `named` and `on_event`, for a layer that has a `reporter()`.
macro_rules! reporting_methods {
    () => {
        /// Gives it a name, for errors, logs and metrics. The first name given stays.
        ///
        /// The name becomes a metric label, so do not make it from anything that a peer chooses.
        #[must_use]
        pub fn named(self, name: &str) -> Self {
            self.reporter().set_name(name);
            self
        }

        /// Adds a listener for its [events](crate::event).
        #[must_use]
        pub fn on_event(self, listener: impl Fn(&$crate::event::Event) + Send + Sync + 'static) -> Self {
            self.reporter().listen(std::sync::Arc::new(listener));
            self
        }
    };
}

/// `get_ref`, `get_mut` and `into_inner`, for a service whose field `inner` is an `S`.
macro_rules! inner_accessors {
    () => {
        /// Gets a reference to the inner service.
        pub fn get_ref(&self) -> &S {
            &self.inner
        }

        /// Gets a mutable reference to the inner service.
        pub fn get_mut(&mut self) -> &mut S {
            &mut self.inner
        }

        /// Consumes `self`, returning the inner service.
        pub fn into_inner(self) -> S {
            self.inner
        }
    };
}

/// A `Debug` that shows only the type's name: requests and closures have nothing fit to print.
macro_rules! opaque_debug {
    ($Type:ident $(<$($param:tt),*>)? $(where $($bounds:tt)*)?) => {
        impl$(<$($param),*>)? std::fmt::Debug for $Type$(<$($param),*>)? $(where $($bounds)*)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($Type)).finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use {inner_accessors, opaque_debug, reporting_methods};
