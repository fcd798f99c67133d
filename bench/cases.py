"""The benchmark contractions, written for C order.

The first five are the kernels of DISTAL (Yadav, Aiken and Kjolstad). The rest are the default cases
of the TCCG benchmark (Springer and Bientinesi, arXiv:1607.00145), under the names that it gives.
"""

from typing import NamedTuple


class Case(NamedTuple):
    name: str
    subscripts: str
    #: The extent of each letter, in alphabetical order.
    extents: tuple[int, ...]

    @property
    def sizes(self):
        letters = sorted(filter(str.isalpha, set(self.subscripts)))
        return dict(zip(letters, self.extents, strict=True))


CASES = [
    # DISTAL
    Case("gemm", "ik,kj->ij", (4096, 4096, 4096)),
    Case("ttv", "ijk,k->ij", (512, 512, 512)),
    Case("ttm", "ijk,kl->ijl", (384, 384, 384, 384)),
    Case("innerprod", "ijk,ijk->", (448, 448, 448)),
    Case("mttkrp", "ijk,jl,kl->il", (512, 512, 512, 32)),
    # Tensor times matrix
    Case("abc-bda-dc", "adb,cd->cba", (312, 312, 24, 312)),
    Case("abc-dca-bd", "acd,db->cba", (312, 24, 296, 312)),
    Case("abcd-dbea-ec", "aebd,ce->dcba", (72, 72, 24, 72, 72)),
    Case("abcd-deca-be", "aced,eb->dcba", (72, 24, 72, 72, 72)),
    Case("abcd-ebad-ce", "dabe,ec->dcba", (72, 72, 24, 72, 72)),
    Case("abcde-efbad-cf", "dabfe,fc->edcba", (48, 32, 24, 32, 48, 32)),
    Case("abcde-ecbfa-fd", "afbce,df->edcba", (48, 32, 32, 24, 48, 48)),
    Case("abcde-efcad-bf", "dacfe,fb->edcba", (48, 24, 32, 32, 48, 32)),
    # Integral transformation
    Case("abcd-ea-ebcd", "ae,dcbe->dcba", (72, 72, 72, 72, 72)),
    Case("abcd-eb-aecd", "be,dcea->dcba", (72, 72, 72, 72, 72)),
    Case("abcd-ec-abed", "ce,deba->dcba", (72, 72, 72, 72, 72)),
    # CCSD
    Case("ab-ac-cb", "ca,bc->ba", (5136, 5120, 5136)),
    Case("ab-acd-dbc", "dca,cbd->ba", (312, 296, 296, 312)),
    Case("ab-cad-dcb", "dac,bcd->ba", (312, 296, 312, 312)),
    Case("abc-acd-db", "dca,bd->cba", (312, 296, 296, 312)),
    Case("abc-adc-bd", "cda,db->cba", (312, 312, 296, 296)),
    Case("abc-adec-ebd", "ceda,dbe->cba", (72, 72, 72, 72, 72)),
    Case("abcd-aebf-dfce", "fbea,ecfd->dcba", (72, 72, 72, 72, 72, 72)),
    Case("abcd-aebf-fdec", "fbea,cedf->dcba", (72, 72, 72, 72, 72, 72)),
    Case("abcd-eafd-fbec", "dfae,cebf->dcba", (72, 72, 72, 72, 72, 72)),
    # CCSD(T)
    Case("abcdef-dega-gfbc", "aged,cbfg->fedcba", (24, 16, 16, 24, 16, 16, 24)),
    Case("abcdef-degb-gfac", "bged,cafg->fedcba", (24, 16, 16, 24, 16, 16, 24)),
    Case("abcdef-degc-gfab", "cged,bafg->fedcba", (24, 16, 16, 24, 16, 16, 24)),
    Case("abcdef-dfgb-geac", "bgfd,caeg->fedcba", (24, 16, 16, 24, 16, 16, 24)),
]
