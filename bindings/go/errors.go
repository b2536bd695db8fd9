package kvsift

import (
	"errors"
	"fmt"
	"io/fs"

	"kvsift/sys"
)

// Code is a kind of failure. Test for one with errors.Is(err, kvsift.OutOfRange).
type Code int32

// The kinds of failure.
const (
	Cancelled          Code = sys.Cancelled          // A progress function asked to stop.
	InvalidArgument    Code = sys.InvalidArgument    // A shape, type, option or value breaks a rule.
	NotFound           Code = sys.NotFound           // A file or folder does not exist.
	PermissionDenied   Code = sys.PermissionDenied   // The file system refused access.
	ResourceExhausted  Code = sys.ResourceExhausted  // The capacity, memory or disk is used up.
	FailedPrecondition Code = sys.FailedPrecondition // The object's state does not allow the call.
	OutOfRange         Code = sys.OutOfRange         // A layer or position does not exist.
	Unimplemented      Code = sys.Unimplemented      // This build or processor lacks it.
	Internal           Code = sys.Internal           // A fault in kvsift.
	Unavailable        Code = sys.Unavailable        // Reading or writing a file failed otherwise.
	DataLoss           Code = sys.DataLoss           // A file is damaged, cut short or not kvsift's.
)

var codeNames = map[Code]string{
	Cancelled:          "cancelled",
	InvalidArgument:    "invalid argument",
	NotFound:           "not found",
	PermissionDenied:   "permission denied",
	ResourceExhausted:  "resource exhausted",
	FailedPrecondition: "failed precondition",
	OutOfRange:         "out of range",
	Unimplemented:      "unimplemented",
	Internal:           "internal",
	Unavailable:        "unavailable",
	DataLoss:           "data loss",
}

// Error names the code.
func (code Code) Error() string {
	if name, known := codeNames[code]; known {
		return name
	}
	return fmt.Sprintf("code %d", int32(code))
}

// ErrClosed is the cause of the [FailedPrecondition] that follows Close.
var ErrClosed = errors.New("kvsift: the handle is closed")

// Error is the type of every error that this package returns.
type Error struct {
	Code    Code
	Message string // Names the argument, its value and the rule.
	cause   error
	owner   int // 1 + the index of the sequence that caused it, or 0.
}

// Sequence gives the index in the batch of the request that caused the error, if one did.
func (e *Error) Sequence() (index int, ok bool) { return e.owner - 1, e.owner > 0 }

// Error gives the message.
func (e *Error) Error() string { return "kvsift: " + e.Message }

// Unwrap gives [ErrClosed], or what a progress function returned, if that was the cause.
func (e *Error) Unwrap() error { return e.cause }

// Is matches the error's code, and [fs.ErrNotExist] or [fs.ErrPermission] where they apply.
func (e *Error) Is(target error) bool {
	return target == e.Code ||
		target == fs.ErrNotExist && e.Code == NotFound ||
		target == fs.ErrPermission && e.Code == PermissionDenied
}
