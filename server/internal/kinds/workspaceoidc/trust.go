package workspaceoidc

import (
	"cmp"
	"encoding/json"
	"strconv"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/apis/apiserver"

	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// trust is what one workspace's type says of one issuer.
type trust struct {
	// home holds the type and its configurations.
	home    logicalcluster.Name
	entries []*entry
	// sources are the records that say so.
	sources []*storage.Record
}

// entry is one issuer in a stored configuration.
type entry struct {
	apiserver.JWTAuthenticator
	configuration corev1.ObjectReference
	digest        string
	bytes         int
}

// trustOf goes on past a configuration that cannot be read, and returns the others with the error.
func (i *Issuers) trustOf(id logicalcluster.Name, url string) (trust, error) {
	cluster := i.Directory.Cluster(id)
	if cluster == nil || cluster.Parent == "" { // root and the homes are everyone's, whoever may edit their types
		return trust{}, nil
	}
	own, home, failure := i.TypeOf(cluster)
	if own == nil {
		return trust{}, failure
	}
	record := i.Store.Get(storage.WorkspaceTypes.Key(home, "", own.Name))
	if record == nil || strconv.FormatInt(record.Revision, 10) != own.ResourceVersion {
		record = &storage.Record{Key: storage.WorkspaceTypes.Key(home, "", own.Name)} // it has just changed, and so matches none
	}
	found := trust{home: home, sources: []*storage.Record{record}}
	for _, named := range own.Spec.AuthenticationConfigurations {
		record := i.Store.Get(storage.AuthenticationConfigurations.Key(home, "", named.Name))
		if record == nil {
			continue
		}
		entries, err := entriesIn(record)
		if failure = cmp.Or(failure, err); entries[url] != nil {
			found.entries, found.sources = append(found.entries, entries[url]), append(found.sources, record)
		}
	}
	return found, failure
}

// entriesIn returns a configuration's entries by their issuers' URLs.
func entriesIn(record *storage.Record) (map[string]*entry, error) {
	return storage.Derive(record, storage.Form{Name: "issuers"}, func() (map[string]*entry, int, error) {
		stored, err := storage.AuthenticationConfigurations.Decode(record)
		if err != nil {
			return nil, 0, err
		}
		about := corev1.ObjectReference{
			APIVersion: tenancyv1alpha1.SchemeGroupVersion.String(), Kind: "WorkspaceAuthenticationConfiguration", Name: stored.Name, UID: stored.UID,
		}
		entries := map[string]*entry{}
		for _, given := range stored.Spec.JWT {
			content, _ := json.Marshal(given) // strings always encode
			entries[given.Issuer.URL] = &entry{JWTAuthenticator: toStock(given), configuration: about, digest: directory.Digest(string(content)), bytes: len(content)}
		}
		return entries, 2 * record.Size(), nil
	})
}

func toStock(given tenancyv1alpha1.JWTAuthenticator) apiserver.JWTAuthenticator {
	issuer, mappings := given.Issuer, given.ClaimMappings
	stock := apiserver.JWTAuthenticator{
		Issuer: apiserver.Issuer{
			URL: issuer.URL, DiscoveryURL: issuer.DiscoveryURL, CertificateAuthority: issuer.CertificateAuthority,
			Audiences: issuer.Audiences, AudienceMatchPolicy: apiserver.AudienceMatchPolicyType(issuer.AudienceMatchPolicy),
		},
		ClaimMappings: apiserver.ClaimMappings{
			Username: apiserver.PrefixedClaimOrExpression(mappings.Username), Groups: apiserver.PrefixedClaimOrExpression(mappings.Groups),
			UID: apiserver.ClaimOrExpression(mappings.UID),
		},
	}
	for _, extra := range mappings.Extra {
		stock.ClaimMappings.Extra = append(stock.ClaimMappings.Extra, apiserver.ExtraMapping(extra))
	}
	for _, rule := range given.ClaimValidationRules {
		stock.ClaimValidationRules = append(stock.ClaimValidationRules, apiserver.ClaimValidationRule(rule))
	}
	for _, rule := range given.UserValidationRules {
		stock.UserValidationRules = append(stock.UserValidationRules, apiserver.UserValidationRule(rule))
	}
	return stock
}
