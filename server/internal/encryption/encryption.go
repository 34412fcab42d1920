// Package encryption reads --encryption-provider-config into the transformers
// that the store encrypts with. No error of it holds a key.
package encryption

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/warren-gateway/warren/config/textfile"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// Providers are those of one configuration. The zero value encrypts nothing.
type Providers struct {
	// Fingerprint is a hash of the file.
	Fingerprint string

	byResource encryptionconfig.StaticTransformers
	stop       context.CancelFunc
}

// Load reads a configuration, unless path is empty, and checks that its KMS plugins answer. ctx bounds only that.
func Load(ctx context.Context, path string) (Providers, error) {
	if path == "" {
		return Providers{}, nil
	}
	life, stop := context.WithCancel(context.Background())
	loaded, err := read(life, path)
	if err == nil {
		for _, plugin := range loaded.HealthChecks {
			err = errors.Join(err, plugin.Check(new(http.Request).WithContext(ctx)))
		}
	}
	if err != nil {
		stop()
		return Providers{}, fmt.Errorf("cannot use --encryption-provider-config %q: %w", path, withoutKeys(err))
	}
	return Providers{Fingerprint: loaded.EncryptionFileContentHash, byResource: loaded.Transformers, stop: stop}, nil
}

func read(life context.Context, path string) (*encryptionconfig.EncryptionConfiguration, error) {
	// The library takes only a path, and a pipe can be read only once.
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		if _, err := textfile.ReadManifest(path, apiserverv1.SchemeGroupVersion.WithKind("EncryptionConfiguration")); err != nil {
			return nil, err
		}
	}
	return encryptionconfig.LoadEncryptionConfig(life, path, false, "warren")
}

// withoutKeys rewords the library's errors that quote the file.
func withoutKeys(err error) error {
	for cause := err; cause != nil; cause = errors.Unwrap(cause) {
		if runtime.IsMissingKind(cause) || runtime.IsMissingVersion(cause) {
			return errors.New("the file must have apiVersion apiserver.config.k8s.io/v1 and kind EncryptionConfiguration")
		}
	}
	var faults utilerrors.Aggregate
	if !errors.As(err, &faults) {
		return err
	}
	for _, fault := range faults.Errors() {
		if invalid, ok := errors.AsType[*field.Error](fault); ok {
			invalid.BadValue = field.OmitValueType{}
		}
	}
	return errors.Join(faults.Errors()...)
}

// Close lets go of KMS plugins.
func (p Providers) Close() {
	if p.stop != nil {
		p.stop()
	}
}

// Transformers returns nil if there is no configuration.
func (p Providers) Transformers() value.ResourceTransformers {
	if p.byResource == nil {
		return nil
	}
	return p.byResource
}

// Check refuses a name in a built-in group that nothing is stored under, since
// what was meant would stay unencrypted. Any other group may be a tenant's.
func (p Providers) Check(builtin *apiset.Set) error {
	for name := range p.byResource {
		inGroup := func(resource *apiset.Resource) bool { return resource.Group == name.Group }
		stored := func(resource *apiset.Resource) bool {
			return resource.Stored.Group == name.Group && (name.Resource == "*" || name.Resource == resource.Stored.Resource)
		}
		if slices.ContainsFunc(builtin.Resources(), inGroup) && !slices.ContainsFunc(builtin.Resources(), stored) {
			return fmt.Errorf("--encryption-provider-config lists %q, and warren stores nothing under that name: correct it or take it out", name)
		}
	}
	return nil
}
