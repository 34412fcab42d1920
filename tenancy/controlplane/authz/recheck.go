package authz

import "context"

// signIn is what authenticators have to say besides their verdict.
type signIn struct {
	rechecks  []func() error
	undecided error
}

type signInKey struct{}

// WithSignIn goes in front of authentication, for the functions in this file.
func WithSignIn(ctx context.Context) context.Context {
	return context.WithValue(ctx, signInKey{}, new(signIn))
}

func signInFrom(ctx context.Context) *signIn {
	if found, ok := ctx.Value(signInKey{}).(*signIn); ok {
		return found
	}
	return new(signIn)
}

// OnRecheck adds something that a request's identity rests on, such as a token
// that can be revoked, so that a request that stays open can end with it.
func OnRecheck(ctx context.Context, check func() error) {
	s := signInFrom(ctx)
	s.rechecks = append(s.rechecks, check)
}

// Recheck says why a request's caller is no longer who it was, if that is so.
func Recheck(ctx context.Context) error {
	for _, check := range signInFrom(ctx).rechecks {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// LeaveUndecided records that credentials could not be judged. Kubernetes' authenticators would turn that into a refusal.
func LeaveUndecided(ctx context.Context, cause error) { signInFrom(ctx).undecided = cause }

// Undecided returns what [LeaveUndecided] was given, or nil.
func Undecided(ctx context.Context) error { return signInFrom(ctx).undecided }
