package iscsi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/iserctl/iserctl/internal/wire/chap"
)

// Credentials are one side's CHAP name and secret. The zero value has neither.
// No verb of package fmt prints the secret.
type Credentials struct{ chap chap.Credentials }

// NewCredentials returns the credentials of user.
func NewCredentials(user, secret string) Credentials {
	return Credentials{chap.Credentials{User: user, Secret: chap.NewSecret(secret)}}
}

func (c *Config) checkCHAP() error {
	ours, theirs := c.CHAP.chap, c.TargetCHAP.chap
	switch first, _ := c.chapOffers(); {
	case theirs.IsSet() && !ours.IsSet():
		return errors.New("mutual CHAP needs the initiator's user and secret too")
	case ours.SameSecret(theirs):
		return chap.ErrSameSecret
	case len(first) == 0:
		return fmt.Errorf("CHAP cannot use %v here; it has %v", c.CHAPHash, chap.Algorithms())
	}
	return cmp.Or(ours.Check(), theirs.Check())
}

// chapOffers returns the algorithms to offer, and those for a second try. MD5
// goes alone, because some targets refuse any list, even one that holds it.
func (c *Config) chapOffers() (first, fallback []chap.Algorithm) {
	all := chap.Algorithms()
	if c.CHAPHash != 0 {
		return slices.DeleteFunc(all, func(a chap.Algorithm) bool { return a.Hash() != c.CHAPHash }), nil
	}
	if i := slices.Index(all, chap.MD5); i >= 0 {
		return []chap.Algorithm{chap.MD5}, slices.Delete(all, i, i+1)
	}
	return all, nil
}
