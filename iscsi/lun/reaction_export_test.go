package lun

import "slices"

// ReactionKeys returns each answer that the table of reactions spells out.
func ReactionKeys() (keys []string) {
	for _, r := range reactions {
		for _, pattern := range r.on {
			keys = append(keys, reactionKey(pattern, r.model))
		}
	}
	return keys
}

// ReactionKey returns the one of ReactionKeys that decides about err.
func ReactionKey(model string, err error) string {
	r := reactionOfModel(model, err)
	return reactionKey(r.on[slices.IndexFunc(r.on, spellAnswer(err).fits)], r.model)
}

// LookUp finds the reaction to err.
func LookUp(err error) { reactionTo(err) }

func reactionKey(pattern, model string) string {
	if model == "" {
		return pattern
	}
	return pattern + " on " + model
}
