package grpclimit

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/redislimit/redislimit/internal/adapter/outbound"
)

// A pacedStream is an outbound stream. When it ends, it pauses if the upstream
// asked for that, and then releases its permit.
type pacedStream struct {
	grpc.ClientStream
	call     outbound.Call
	oneReply bool // the first message from the server ends the stream
	pauseFor func(error) time.Duration

	receiving sync.Mutex // held in RecvMsg
	ended     bool
}

// open opens the stream, and sees to it that the permit goes back even if the
// caller never reads the stream's end.
func (s *pacedStream) open(ctx context.Context, opts []grpc.CallOption, open func([]grpc.CallOption) (grpc.ClientStream, error)) (grpc.ClientStream, error) {
	if s.call.HasPermit() {
		finished, finish := context.WithCancel(ctx)
		opts = append(slices.Clip(opts), grpc.OnFinish(func(error) { finish() }))
		defer func() { // This also covers a panic in open.
			if s.ClientStream == nil {
				finish()
				s.call.Release()
				return
			}
			context.AfterFunc(finished, s.releaseAfterRecv)
		}()
	}
	cs, err := open(opts)
	if err != nil {
		s.call.Pause(s.pauseFor(err))
		return nil, err
	}
	s.ClientStream = cs
	return s, nil
}

func (s *pacedStream) RecvMsg(m any) error {
	s.receiving.Lock()
	defer s.receiving.Unlock()
	err := s.ClientStream.RecvMsg(m)
	if !s.ended && (err != nil || s.oneReply) {
		s.ended = true
		s.call.Pause(s.pauseFor(err))
		s.call.Release()
	}
	return err
}

// releaseAfterRecv lets a RecvMsg that is reading the stream's end pause first.
func (s *pacedStream) releaseAfterRecv() {
	s.receiving.Lock()
	defer s.receiving.Unlock()
	if !s.ended {
		s.call.Release()
	}
}
