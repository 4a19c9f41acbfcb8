//! Routes through which an operator watches and steers the policies of a running program.
