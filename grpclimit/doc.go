// Package grpclimit limits the calls that a gRPC server takes and that a gRPC
// client makes.
//
// [Unary] and [Stream] put one limit in front of a server's handlers, and
// [UnaryFunc] and [StreamFunc] choose limits, keys and costs for each call.
// [Messages] and [MessagesFunc] limit what a client sends within a stream.
//
// A refusal is ResourceExhausted. It says when to come back twice: in a
// RetryInfo detail, and in the pushback trailer that a client's retry policy
// obeys. A call that could not be decided gets
//
//   - InvalidArgument for [ErrNoKey], or a cost that can never fit;
//   - Unavailable when the limiter is unavailable, overloaded or closed;
//   - Canceled or DeadlineExceeded when its context ends, or would during a Delay;
//   - a status error from a [KeyFunc] or [ChooseFunc], as it is;
//   - Internal for any other error, whose text is logged and never sent.
//
// [UnaryClient] and [StreamClient] pace calls to someone else's service across
// all replicas, and [UnaryClientFunc] and [StreamClientFunc] choose the limits
// for each call.
package grpclimit
