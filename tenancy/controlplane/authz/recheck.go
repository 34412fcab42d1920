package authz

import "context"

type rechecksKey struct{}

// WithRechecks goes in front of authentication, so that a request that stays open can end with its caller's identity.
func WithRechecks(ctx context.Context) context.Context {
	return context.WithValue(ctx, rechecksKey{}, new([]func() error))
}

// OnRecheck adds something that a request's identity rests on, such as a token that can be revoked.
func OnRecheck(ctx context.Context, check func() error) {
	if checks, ok := ctx.Value(rechecksKey{}).(*[]func() error); ok {
		*checks = append(*checks, check)
	}
}

// Recheck says why a request's caller is no longer who it was, if that is so.
func Recheck(ctx context.Context) error {
	if checks, ok := ctx.Value(rechecksKey{}).(*[]func() error); ok {
		for _, check := range *checks {
			if err := check(); err != nil {
				return err
			}
		}
	}
	return nil
}
