package pki

import (
	"context"
	"crypto/tls"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
)

// Keeper holds the identity that a server presents, and keeps it up to date.
type Keeper struct {
	source  Source
	current atomic.Pointer[Identity]
}

// NewKeeper takes a first identity from source.
func NewKeeper(source Source) (*Keeper, error) {
	identity, err := source.Identity(time.Now())
	if err != nil {
		return nil, err
	}
	k := &Keeper{source: source}
	k.current.Store(identity)
	return k, nil
}

// Current returns the identity being served.
func (k *Keeper) Current() *Identity { return k.current.Load() }

// GetCertificate serves the current identity as a [tls.Config] callback.
func (k *Keeper) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return &k.Current().Certificate, nil
}

// Run asks the source again at every tick until ctx ends, and passes a changed
// identity to publish. After a failure, the last good identity is still served
// and the next tick tries again.
func (k *Keeper) Run(ctx context.Context, ticks <-chan time.Time, publish func(*Identity) error) {
	published, lastFailure := k.Current(), ""
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticks:
			identity, err := k.source.Identity(now)
			if err == nil {
				k.current.Store(identity)
				if !identity.Certificate.Leaf.Equal(published.Certificate.Leaf) {
					err = publish(identity)
				}
			}
			if err == nil {
				published, lastFailure = identity, ""
			} else if err.Error() != lastFailure {
				lastFailure = err.Error()
				klog.ErrorS(err, "Cannot refresh the serving certificate")
			}
		}
	}
}
