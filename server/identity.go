package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/server/internal/serving/pki"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	sharedCAKey = storage.SystemSecrets + "ca"
	// tokenCheckInterval is how soon a replica's files have the token that another has rotated. It is in force at once.
	tokenCheckInterval = time.Second
)

// shareIdentity takes the CA and the admin's token from the database. The first replica puts its own there.
func (s *Server) shareIdentity(ctx context.Context) error {
	if !s.options.SharedIdentity {
		return nil
	}
	if err := s.admin.Share(ctx, s.store); err != nil {
		return fmt.Errorf("--shared-identity: cannot take the admin's token from the database: %w", err)
	}
	if s.authority == nil {
		return nil
	}
	shared, err := s.store.Ensure(ctx, sharedCAKey, s.authority.PEM)
	if err == nil {
		err = s.authority.Adopt(shared)
	}
	if err != nil {
		return fmt.Errorf("--shared-identity: cannot take the CA from the database: %w", err)
	}
	s.certificate, err = pki.NewKeeper(s.authority)
	return err
}

// rotateAdminToken puts a new token in force, and into admin.kubeconfig.
func (s *Server) rotateAdminToken(ctx context.Context) error {
	s.credentials.Lock()
	defer s.credentials.Unlock()
	if err := s.admin.Rotate(ctx); err != nil {
		return err
	}
	klog.InfoS("The admin's token has been rotated")
	if err := s.saveKubeconfig(s.certificate.Current()); err != nil {
		return fmt.Errorf("the new token is in force and in admin.token, but not in %s: %w", rootdir.Kubeconfig, err)
	}
	return nil
}

// followAdminToken keeps the files current until ctx ends. saved is the token that they hold.
func (s *Server) followAdminToken(ctx context.Context, saved string) {
	var failed string
	wait.UntilWithContext(ctx, func(context.Context) {
		s.credentials.Lock()
		defer s.credentials.Unlock()
		token := s.admin.Token()
		if token == saved {
			return
		}
		if err := errors.Join(s.admin.Save(), s.saveKubeconfig(s.certificate.Current())); err == nil {
			saved = token
		} else if failed != token {
			failed = token
			klog.ErrorS(err, "Cannot write the admin's new token to the root directory")
		}
	}, tokenCheckInterval)
}
