package iscsi

import (
	"context"
	"fmt"
)

// Login connects and logs in. ctx bounds only the login.
func Login(ctx context.Context, d Dialer, cfg Config) (*Session, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.setDefaults()
	s := &Session{
		cfg:     cfg,
		leave:   make(chan error, 1),
		drained: make(chan struct{}),
		gone:    make(chan struct{}),
		done:    make(chan struct{}),
		calls:   map[uint32]*call{},
		cmdSN:   1,
	}
	mover, err := d.Dial(ctx, cfg.Limits, (*receiver)(s))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.mover = mover
	s.slots = make([]slot, mover.Limits().Depth)
	for i := len(s.slots) - 1; i >= 0; i-- {
		s.slots[i].itt = uint32(i)
		s.free = append(s.free, uint16(i))
	}
	s.mu.Unlock()

	if err := s.login(ctx); err != nil {
		s.abort(err)
		<-s.gone
		return nil, fmt.Errorf("log in to %q at %v: %w", cfg.TargetName, d, err)
	}
	go s.monitor()
	return s, nil
}
