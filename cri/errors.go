package cri

import (
	"context"
	"regexp"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// plainErrors gives the errors of unary calls a text for people. They keep their gRPC status.
type plainErrors struct{ *grpc.ClientConn }

func (c plainErrors) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	if err := c.ClientConn.Invoke(ctx, method, request, reply, options...); err != nil {
		return callError{status.Convert(err)}
	}
	return nil
}

type callError struct{ status *status.Status }

func (e callError) GRPCStatus() *status.Status { return e.status }

func (e callError) Unwrap() error { return e.status.Err() }

// A runtime's message can quote the gRPC errors of its own calls.
var nestedStatus = regexp.MustCompile(`rpc error: code = \w+ desc = `)

func (e callError) Error() string {
	message := nestedStatus.ReplaceAllString(e.status.Message(), "")
	switch e.status.Code() {
	case codes.DeadlineExceeded:
		return "the runtime did not answer in time"
	case codes.Canceled:
		return "the call to the runtime was cancelled"
	case codes.Unavailable:
		if _, cause, dialling := strings.Cut(message, "Error while dialing: dial unix "); dialling {
			return "cannot connect to " + strings.Replace(strings.TrimSuffix(cause, `"`), ": connect:", ":", 1)
		}
		return "the connection to the runtime was lost"
	default:
		return message
	}
}
