"""Schur and Hessenberg forms. Other code imports only `forms` and `hessenberg`.

`francis` and `chasing` hold a real QR iteration of our own. It was measured to beat LAPACK's on
processors with AVX-512, so `forms.francis_workspace` offers it on those alone, and LAPACK takes
over if it does not converge.
"""
